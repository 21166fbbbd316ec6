"""RapidOCR finds and reads the lines of a page, one of which is upside down."""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

LINES = ["Invoice number 20481", "The quick brown fox jumps over the lazy dog", "Total amount due today"]

page = Image.new("RGB", (900, 720), "white")
for row, text in enumerate(LINES):
    line = Image.new("RGB", (860, 80), "white")
    ImageDraw.Draw(line).text((10, 15), text, fill="black", font=ImageFont.load_default(36))
    page.paste(line.rotate(180) if row == 2 else line, (20, 60 + 200 * row))
result = RapidOCR()(np.asarray(page))
np.savez(sys.argv[1], written=LINES, texts=result.txts, scores=result.scores, boxes=result.boxes)
