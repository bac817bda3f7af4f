"""Made-up records of six kinds, each told in a sentence, for a model to extract."""

import itertools
import random
from typing import Literal

import pydantic

import constrain

FIRST = "Maria,Tom,Aisha,Kenji,Olga,Pedro,Nina,Samuel,Priya,Lars,Chloe,Ahmed,Ingrid,Mateo"
LAST = "Lopez,Baker,Khan,Tanaka,Petrova,Silva,Novak,Okafor,Sharma,Berg,Martin,Hassan,Rossi"
NAMES = ",".join(map(" ".join, itertools.product(FIRST.split(","), LAST.split(","))))
CITIES = "Madrid,Leeds,Karachi,Osaka,Riga,Porto,Prague,Lagos,Pune,Bergen,Lyon,Cairo,Turin"
FIRMS = "Northwind,Globex,Initech,Acme,Contoso,Fabrikam,Vandelay,Hooli,Cyberdyne"
TITLES = "The Salt Road,Winter Bees,A Map of Smoke,Low Tide,The Ninth Door,Paper Lanterns"

# For each kind: its fields, each with a type and what to draw from; and sentences that tell them.
KINDS = {
    "Person": (
        {
            "name": (str, NAMES),
            "age": (int, range(19, 70)),
            "city": (str, CITIES),
            "occupation": (str, "nurse,pilot,teacher,baker,plumber,dentist,lawyer,librarian"),
            "employer": (str, FIRMS),
        },
        "{name} is {age} years old, lives in {city} and works as a {occupation} for {employer}.",
        "{employer} has hired {name}, a {occupation} from {city}, who has just turned {age}.",
        "At {age}, {name} of {city} is still the best {occupation} at {employer}.",
    ),
    "Order": (
        {
            "customer": (str, NAMES),
            "product": (str, "desk lamp,water bottle,office chair,rain jacket,yoga mat,tent"),
            "color": (str, "red,green,blue,black,white,yellow"),
            "quantity": (int, range(2, 30)),
            "destination_city": (str, CITIES),
        },
        "{customer} ordered {quantity} of the {product} in {color}, for {destination_city}.",
        "Ship to {destination_city}: the {color} {product}, {quantity} pieces, for {customer}.",
    ),
    "Book": (
        {
            "title": (str, TITLES),
            "author": (str, NAMES),
            "year": (int, range(1950, 2020)),
            "pages": (int, range(90, 700)),
            "genre": (Literal["mystery", "romance", "history"], "mystery,romance,history"),
        },
        "{title}, a {genre} of {pages} pages by {author}, came out in {year}.",
        "In {year} {author} published the {genre} {title}. It has {pages} pages.",
    ),
    "Flight": (
        {
            "passenger": (str, NAMES),
            "origin": (str, CITIES),
            "destination": (str, "Lima,Oslo,Tokyo,Dublin,Nairobi,Quebec"),
            "flight_number": (str, "LH402,BA117,AF83,KL1204,TP58"),
            "gate": (int, range(1, 60)),
        },
        "{passenger} flies from {origin} to {destination} on {flight_number}, from gate {gate}.",
        "Flight {flight_number} leaves {origin} for {destination}. {passenger}, go to gate {gate}.",
    ),
    "Invoice": (
        {
            "vendor": (str, FIRMS),
            "invoice_id": (str, "A-1042,B-77,INV-903,X-5518"),
            "total": (float, [19.5, 240.75, 1200.25, 86.4]),
            "currency": (Literal["EUR", "USD", "GBP"], "EUR,USD,GBP"),
            "contact": (str, NAMES),
        },
        "Invoice {invoice_id} from {vendor} comes to {total} {currency}. Questions to {contact}.",
        "{contact} of {vendor} asks for {total} {currency}, under invoice {invoice_id}.",
    ),
    "Meeting": (
        {
            "topic": (str, "budget review,product launch,safety training,hiring plan"),
            "organizer": (str, NAMES),
            "day": (str, "Monday,Tuesday,Wednesday,Thursday,Friday"),
            "room": (int, range(100, 420)),
            "attendees": (int, range(3, 40)),
        },
        "{organizer} holds the {topic} on {day} in room {room}, with {attendees} attendees.",
        "On {day}, {attendees} people join {organizer} in room {room} for the {topic}.",
    ),
}
CONSTRAINTS = {
    kind: constrain.JsonSchema(
        pydantic.create_model(kind, **{name: (type_, ...) for name, (type_, _) in fields.items()})
    )
    for kind, (fields, *_) in KINDS.items()
}


def records(count, seed):
    """Each is a chat, its constraint, and the right value. The kinds take turns."""
    rng = random.Random(seed)
    for kind in itertools.islice(itertools.cycle(KINDS), count):
        fields, *sentences = KINDS[kind]
        truth = {
            name: rng.choice(values.split(",") if isinstance(values, str) else values)
            for name, (_, values) in fields.items()
        }
        sentence = rng.choice(sentences).format(**truth)
        question = f"Extract {', '.join(truth)} as JSON.\n\n{sentence}"
        yield [{"role": "user", "content": question}], CONSTRAINTS[kind], truth
