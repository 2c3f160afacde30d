"""The live page and the HTML report: one model (`view`), one set of pages (`site`), and two ways to deliver them."""
