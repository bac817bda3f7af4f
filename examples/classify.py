"""Classify texts by the probability of each label, without generating anything."""

from constrain.engine import Engine

engine = Engine("HuggingFaceTB/SmolLM2-135M-Instruct")
for headline in (
    "The striker scored twice in the cup final.",
    "Shares fell after the bank raised interest rates.",
    "Astronomers found water on a distant planet.",
):
    prompt = f"Headline: {headline}\nThis headline is about"
    labels = engine.choose(prompt, [" sports", " finance", " science"])
    print(headline, *(f"{label} {probability:.0%}" for label, probability in labels.items()))
