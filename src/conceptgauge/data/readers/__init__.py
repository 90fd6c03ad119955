"""One reader for each layout of files. `conceptgauge.data` lists them."""
