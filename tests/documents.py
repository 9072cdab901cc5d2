"""Makes documents in each format."""

import io
from email.message import EmailMessage

import docx
import pypdfium2
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from ferrule.readers.documents.content import DocumentFile
from ferrule.readers.documents.reading import Reading
from ferrule.readers.documents.recognition import Recogniser

WIDTH, HEIGHT = 600, 400
HEAD = ["Harbour Tools Ltd", "Invoice number: INV-3308", "Date: 13 May 2026"]
TABLE = [("Item", "Quantity", "Price"), ("Desk lamp", "6", "18.50"), ("Kettle", "2", "24.00"), ("Total", "", "159.00")]
TEXT_LINES = [*HEAD, *("\t".join(filter(None, row)) for row in TABLE)]
_RECOGNISER = Recogniser(1)


def read(content, name="file", cache=None):
    """In this process, which is quicker."""
    return Reading(DocumentFile(name, content), lambda: None).content(_RECOGNISER, cache, 10**6, shown_pages=0)


def drawn(*pages, **options):
    """Each page is a function that draws on the canvas."""
    canvas = Canvas(file := io.BytesIO(), (WIDTH, HEIGHT), **options)
    for draw in pages:
        draw(canvas)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def written(lines, left=50, top=350):
    def draw(canvas):
        for number, line in enumerate(lines):
            canvas.drawString(left, top - 14 * number, line)

    return draw


def pasted(picture, *others):
    def draw(canvas):
        canvas.drawImage(ImageReader(picture), 0, 0, WIDTH, HEIGHT)
        for other in others:
            other(canvas)

    return draw


def pdf(*pages, **options):
    """Each page is its lines."""
    return drawn(*map(written, pages), **options)


def draw_invoice(canvas):
    """Column by column, so that the order of drawing is not that of reading."""
    canvas.setFontSize(16)
    for number, line in enumerate(HEAD):
        canvas.drawString(50, 350 - 24 * number, line)
    for column, cells in enumerate(zip(*TABLE, strict=True)):
        for number, cell in enumerate(cells):
            canvas.drawString(50 + 180 * column, 278 - 24 * number, cell)


def scan(content=None):
    return pypdfium2.PdfDocument(content or drawn(draw_invoice))[0].render(1.5).to_pil()


def saved(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def word_file(change=lambda document: None):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = HEAD[0]
    for line in HEAD[1:]:
        document.add_paragraph(line)
    table = document.add_table(len(TABLE), 3)
    for row, cells in zip(table.rows, TABLE, strict=True):
        for cell, text in zip(row.cells, cells, strict=True):
            cell.text = text
    change(document)
    document.save(file := io.BytesIO())
    return file.getvalue()


def web_page():
    rows = "".join(f"<tr>{''.join(f'<td><p>{cell}</p></td>' for cell in row)}</tr>\n" for row in TABLE)
    return f"<!doctype html><title>Shop</title><h1>{HEAD[0]}</h1>{'<br>'.join(HEAD[1:])}<table>{rows}</table>".encode()


def message(text="Please see the attachment.", **attachments):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "Zoë <shop@example.org>", "Your order"
    mail.set_content(text)
    for name, content in attachments.items():
        mail.add_attachment(content, "application", "octet-stream", filename=name.replace("_", "."))
    return mail


def invoices():
    printed = drawn(draw_invoice)
    return {
        "invoice.docx": word_file(),
        "invoice.eml": message(invoice_pdf=printed).as_bytes(),
        "invoice.html": web_page(),
        "invoice.jpg": saved(scan(), "JPEG"),
        "invoice.pdf": printed,
    }
