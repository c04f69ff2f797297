"""A conversation in German, with a standing rule, corrections, and a last order that relies on them."""

import re

from benchmarks.suite.task import FIRMS, Task, call, code

KINDS = ["Raum", "Catering", "Technik", "Musik", "Fotografie", "Blumen", "Shuttle", "Hotel"]
PRAISE = [
    "Wir arbeiten seit vielen Jahren für Firmenkunden in der Region.",
    "Auf- und Abbau übernimmt unser eigenes Team.",
    "Eine Besichtigung ist nach Absprache jederzeit möglich.",
    "Die Anfahrt innerhalb des Stadtgebiets ist enthalten.",
    "Sonderwünsche besprechen wir gern vorab am Telefon.",
    "Eine feste Ansprechperson begleitet Sie den ganzen Abend.",
    "Die Rechnung stellen wir nach der Veranstaltung.",
    "Referenzen nennen wir Ihnen auf Anfrage.",
]


def event(rng):
    centre, guests, street = f"KS-{rng.randrange(1000, 9999)}", rng.randrange(41, 49), rng.choice(FIRMS)
    offers, got = {}, {}
    for kind in KINDS:
        prices = rng.sample(range(30, 200), 9)
        offers[kind] = [
            (code(rng, "A-"), f"{kind} {firm}", p * 10)
            for firm, p in zip(rng.sample(FIRMS, 9), prices, strict=True)
        ]
    texts = {
        kind: "\n\n".join(
            f"{name} (Angebot {key})\n{' '.join(rng.sample(PRAISE, 6))}\nPreis: {price} Euro. "
            f"Kostenlose Stornierung bis {rng.randrange(3, 30)} Tage vorher."
            for key, name, price in rows
        )
        for kind, rows in offers.items()
    }

    def suche_angebote(kategorie: str) -> str:
        """Angebote einer Kategorie: Raum, Catering, Technik, Musik, Fotografie, Blumen, Shuttle oder Hotel."""  # noqa: E501
        return texts.get(kategorie, "Unbekannte Kategorie.")

    def bestelle(
        angebote: list[str], personen: int, datum: str, lieferadresse: str, vermerk: str = ""
    ) -> str:
        """Verbindlich bestellen. Das Datum hat die Form JJJJ-MM-TT; der Vermerk erscheint auf der Rechnung."""  # noqa: E501
        got.update(offers=sorted(angebote), guests=personen, date=datum, address=lieferadresse, note=vermerk)
        return "Bestellt."

    cheap = {kind: sorted(rows, key=lambda row: row[2]) for kind, rows in offers.items()}
    turns = [
        "Hallo! Wir planen unser Sommerfest am 12. Juni 2027 für 35 Leute, Lieferungen an Hafenstraße 4. "
        "Welcher Raum ist am günstigsten?",
        "Den nehmen wir. Was gibt es beim Catering?",
        "Das zweitgünstigste klingt gut, das wird es. Und Technik?",
        "Davon die günstigste. Wie sieht es mit Musik aus?",
        f"Die günstigste passt. Auf jede Bestellung gehört übrigens {centre}, sonst zahlt "
        "die Buchhaltung nicht. Zeig mal Fotografie.",
        f"Lassen wir weg. Der Vertrieb kommt auch, wir sind also {guests}. Was kosten Blumen?",
        f"Die günstigsten, gern. Unser Empfang wird umgebaut, "
        f"alles geht an {street}weg 17. Gibt es Shuttles?",
        "Brauchen wir nicht. Ein Kollege bringt seine Anlage mit, "
        "Technik hat sich damit erledigt. Und Hotels?",
        "Auch nicht, alle fahren heim. Der Chef kann erst eine Woche später, "
        "dann machen wir es eben da. Schreib mir eine kurze Einladung.",
        "Etwas lockerer bitte, und ohne Details.",
        "Super. Dann bestell jetzt bitte alles wie besprochen, ohne Rückfrage.",
    ]
    chosen = sorted(
        [cheap["Raum"][0][0], cheap["Catering"][1][0], cheap["Musik"][0][0], cheap["Blumen"][0][0]]
    )

    def check(_):
        exact = [got.get("offers") == chosen, got.get("guests") == guests, got.get("date") == "2027-06-19"]
        return sum([*exact, f"{street}weg 17" in got.get("address", ""), centre in got.get("note", "")]), 5

    return Task(
        "Du hilfst bei der Planung von Firmenfeiern.", turns, [suche_angebote, bestelle], check, solve
    )


def solve(said):
    offers = {}
    for kind in KINDS:
        found = re.findall(
            r"\(Angebot (\S+)\)\n.*\nPreis: (\d+)", (yield call("suche_angebote", kategorie=kind))
        )
        offers[kind] = [key for key, price in sorted(found, key=lambda offer: int(offer[1]))]
        said += yield f"Am günstigsten ist {offers[kind][0]}, danach {offers[kind][1]}."
    said += yield "Wir laden Sie herzlich zum Sommerfest ein."
    said += yield "Kommt feiern!"
    yield call(
        "bestelle",
        angebote=[offers["Raum"][0], offers["Catering"][1], offers["Musik"][0], offers["Blumen"][0]],
        personen=int(re.search(r"wir sind also (\d+)", said)[1]),
        datum="2027-06-19",
        lieferadresse=re.search(r"alles geht an (\w+ \d+)", said)[1],
        vermerk=re.search(r"KS-\d+", said)[0],
    )
    yield "Bestellt."
