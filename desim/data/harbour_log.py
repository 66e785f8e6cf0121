"""A made-up text that needs no download. Spelling is learnt first; that an entry repeats its ship and port, later."""

import random
from functools import cache

_CHARACTERS = 200_000
_WORDS = {
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "ship": "Heron Plover Curlew Gannet Petrel Fulmar Dunlin Osprey Avocet Kestrel Puffin Sanderling",
    "port": "Aldwick Brinmouth Corvay Dunmere Elsport Farrow Gullhaven Holmsea Inchby Jessop",
    "cargo": "salt timber wool barley slate apples rope copper linen herring lamps paper",
    "count": "two three four five six seven eight nine ten twelve twenty forty",
    "load": "crates barrels bales sacks tons",
    "wind": "north south east west",
    "weather": "fog rain sleet haze thunder frost",
    "hand": "pilot cook mate master clerk carpenter",
    "hour": "dawn noon dusk midnight",
}
_ENTRIES = (
    "The {ship} came from {port} with {count} {load} of {cargo}. The {ship} sails at {hour}.",
    "Wind from the {wind}, and {weather} by {hour}. The {ship} stays in port until the {weather} lifts.",
    "The {hand} of the {ship} asked for {cargo}, but we had no {cargo} to sell.",
    "No word from {port}. The {hand} will write to {port} again on {day}.",
    "We counted {count} {load} of {cargo}, and the {hand} signed for all {count}.",
    "At {hour} the {ship} left for {port}, and by {day} the {ship} was back.",
    "Who ordered the {cargo}? The {hand} says that the {cargo} belongs in {port}.",
    "The {ship} lost a sail in the {weather}, {count} miles {wind} of {port}.",
)


@cache
def harbour_log() -> str:
    draw = random.Random(0).random  # Python promises these draws, unlike those of choice(), in every later version.
    words = {kind: choices.split() for kind, choices in _WORDS.items()}
    lines, length = [], 0
    while length < _CHARACTERS:
        chosen = {kind: choices[int(draw() * len(choices))] for kind, choices in words.items()}
        lines.append(_ENTRIES[int(draw() * len(_ENTRIES))].format(**chosen) + "\n")
        length += len(lines[-1])
    return "".join(lines)
