"""Writes the tutorial's made-up invoices and their labels into examples/tutorial. Each run gives the same files."""

from __future__ import annotations

import csv
import random
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

from reportlab.lib.pagesizes import A5
from reportlab.pdfgen.canvas import Canvas

FOLDER = Path(__file__).parents[1] / "examples/tutorial"
NAMES = ["Alder", "Birchway", "Copperfen", "Dunmere", "Elmstow", "Foxhollow", "Glenbrae", "Hartwick", "Ivybank"]
NAMES += ["Juniper", "Kestrel", "Larkmoor", "Millbeck", "Northam", "Oakhurst", "Pennant", "Quarry Hill", "Redfern"]
TRADES = {
    "Office Supplies": ["Copier paper", "Toner cartridge", "Box files", "Desk lamp"],
    "Catering": ["Sandwich platter", "Coffee beans", "Fruit basket", "Mineral water"],
    "Electrical": ["LED panel", "Socket repair", "Cable, 10 m", "Safety test"],
    "Couriers": ["Same-day parcel", "Pallet delivery", "Waiting time", "Packing"],
    "Print Works": ["Business cards", "Posters", "Brochures", "Artwork"],
}
STREETS = ["Mill Lane", "Station Road", "Canal Street", "Orchard Way"]
BUYER = "Example Studio Ltd"
# One invoice of the inbox is unlike all those that are labelled.
LETTER = """Rosa Pennywell, Window Cleaning
3 Weir Cottages, Exampleton

Dear Example Studio,

Thank you for having me on 2 June 2026. This is my bill
no. 118, written on 9 June 2026. The windows came to
£140.00 and the gutters to £45.00, so please send £185.00.

With best wishes, Rosa

This is a made-up sample."""
LEFT, RIGHT = 36, A5[0] - 36


@dataclass
class Invoice:
    supplier: str
    number: str
    issued: date
    order: str | None
    items: list[tuple[str, int, Decimal]]

    @property
    def net(self) -> Decimal:
        return sum(count * price for _, count, price in self.items)

    @property
    def total(self) -> Decimal:
        return round(self.net * Decimal("1.2"), 2)


def invent(chance: random.Random, name: str, trade: str) -> Invoice:
    serial = chance.randint(1000, 9999)
    goods = chance.sample(TRADES[trade], chance.randint(1, 3))
    return Invoice(
        supplier=f"{name} {trade}{chance.choice([' Ltd', ' Ltd', ' Limited', ''])}",
        number=chance.choice([f"INV-{serial}", f"{name[0]}{trade[0]}{serial}", f"SI-26-{serial}", f"0{serial}"]),
        issued=date(2026, 1, 5) + timedelta(chance.randrange(170)),
        order=f"PO-{chance.randint(10000, 99999)}" if chance.random() < 0.55 else None,
        items=[(each, chance.randint(1, 12), Decimal(chance.randint(8, 300)) / 2) for each in goods],
    )


def lines(invoice: Invoice, chance: random.Random) -> list[tuple[str, ...]]:
    """Each has its cells. Wording and order vary, and other names, dates and sums stand beside the right ones."""
    style = chance.choice(["%d/%m/%Y", "%d %B %Y", "%d %b %Y"])
    issued, due = (f"{invoice.issued + timedelta(days):{style}}" for days in (0, chance.choice([14, 30])))
    facts = [
        f"{chance.choice(['Invoice number', 'Invoice no.', 'Our ref'])}: {invoice.number}",
        f"{chance.choice(['Invoice date', 'Date', 'Issued'])}: {issued}",
        f"{chance.choice(['Due date', 'Pay by'])}: {due}",
        f"Account: C{chance.randint(100, 999)}",
        *([f"{chance.choice(['Purchase order', 'Your order', 'Your ref'])}: {invoice.order}"] if invoice.order else []),
    ]
    chance.shuffle(facts)
    address = f"{chance.randint(1, 90)} {chance.choice(STREETS)}, Exampleton"
    head = chance.choice(
        [
            [invoice.supplier, address, "", f"Bill to: {BUYER}"],
            ["INVOICE", f"To: {BUYER}", "", f"From: {invoice.supplier}", address],
            ["VAT invoice", invoice.supplier, address, "", f"Customer: {BUYER}"],
        ]
    )
    return [
        *((each,) for each in [*head, "", *facts, ""]),
        ("Item", "Qty", "Amount"),
        *((name, str(count), f"{count * price:,.2f}") for name, count, price in invoice.items),
        ("",),
        (chance.choice(["Subtotal", "Net total"]), "", f"£{invoice.net:,.2f}"),
        ("VAT at 20%", "", f"£{invoice.total - invoice.net:,.2f}"),
        (chance.choice(["Total", "Amount due", "Total to pay"]), "", f"£{invoice.total:,.2f}"),
        ("",),
        ("This is a made-up sample.",),
    ]


def draw(path: Path, rows: list[tuple[str, ...]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    page = Canvas(str(path), pagesize=A5, invariant=True)
    for place, (first, *figures) in enumerate(rows):
        page.setFont(*(("Helvetica", 10) if place else ("Helvetica-Bold", 14)))
        height = A5[1] - 50 - 18 * place
        page.drawString(LEFT, height, first)
        for edge, figure in zip((RIGHT - 90, RIGHT), figures, strict=False):
            page.drawRightString(edge, height, figure)
    page.save()


def main() -> None:
    chance = random.Random(0)
    suppliers = [(name, trade) for name in NAMES for trade in TRADES]
    chance.shuffle(suppliers)  # and each is used once, so that none can be known by heart
    for part, count in {"inbox": 12, "train": 30, "test": 30}.items():
        labels = [["document", "supplier", "invoice_number", "invoice_date", "purchase_order", "total"]]
        for index in range(1, count + 1):
            invoice, name = invent(chance, *suppliers.pop()), f"{part}/{index:02}.pdf"
            draw(FOLDER / name, lines(invoice, chance))
            labels.append([name, invoice.supplier, invoice.number, invoice.issued, invoice.order, invoice.total])
        if part != "inbox":
            with (FOLDER / f"{part}.csv").open("w", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(labels)
    draw(FOLDER / "inbox/13.pdf", [(line,) for line in LETTER.splitlines()])


if __name__ == "__main__":
    main()
