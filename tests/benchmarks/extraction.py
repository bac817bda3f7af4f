"""Made-up records, each told in a sentence, for a model to extract."""

import random

import pydantic

import constrain

FIRST = "Maria Tom Aisha Kenji Olga Pedro Nina Samuel Priya Lars Chloe Ahmed Ingrid Mateo".split()
LAST = "Lopez Baker Khan Tanaka Petrova Silva Novak Okafor Sharma Berg Martin Hassan Rossi".split()
CITIES = "Madrid Leeds Karachi Osaka Riga Porto Prague Lagos Pune Bergen Lyon Cairo Turin".split()
JOBS = "nurse pilot teacher baker plumber dentist lawyer farmer architect librarian".split()
FIRMS = "Northwind Globex Initech Acme Contoso Fabrikam Vandelay Hooli Cyberdyne".split()
GOODS = "desk lamp,water bottle,office chair,rain jacket,coffee grinder,yoga mat,tent".split(",")
COLOURS = "red green blue black white yellow".split()


class Person(pydantic.BaseModel):
    name: str
    age: int
    city: str
    occupation: str
    employer: str


class Order(pydantic.BaseModel):
    customer: str
    product: str
    color: str
    quantity: int
    destination_city: str


SENTENCES = {
    Person: [
        "{name} is {age} years old, lives in {city} and works as a {occupation} for {employer}.",
        "{employer} has hired {name}, a {occupation} from {city}, who has just turned {age}.",
        "At {age}, {name} of {city} is still the best {occupation} at {employer}.",
    ],
    Order: [
        "{customer} ordered {quantity} of the {product} in {color}, to be sent to {destination_city}.",
        "Ship to {destination_city}: the {color} {product}, {quantity} pieces, for {customer}.",
    ],
}


def records(count, seed):
    """Each is a chat, its constraint, and the right value. The two kinds take turns."""
    rng = random.Random(seed)
    for number in range(count):
        name, city = f"{rng.choice(FIRST)} {rng.choice(LAST)}", rng.choice(CITIES)
        if number % 2:
            kind = Order
            values = name, rng.choice(GOODS), rng.choice(COLOURS), rng.randint(2, 30), city
        else:
            kind = Person
            values = name, rng.randint(19, 70), city, rng.choice(JOBS), rng.choice(FIRMS)
        truth = dict(zip(kind.model_fields, values, strict=True))
        sentence = rng.choice(SENTENCES[kind]).format(**truth)
        question = f"Extract {', '.join(truth)} as JSON.\n\n{sentence}"
        yield [{"role": "user", "content": question}], constrain.JsonSchema(kind), truth
