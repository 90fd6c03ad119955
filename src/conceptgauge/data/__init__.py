"""Readers of data sets. Each returns a `Data`, and is also a `format` in a config's [data] table."""

from conceptgauge.data.readers.awa2 import awa2
from conceptgauge.data.readers.broden import broden
from conceptgauge.data.readers.cebab import cebab
from conceptgauge.data.readers.celeba import celeba
from conceptgauge.data.readers.coco import coco
from conceptgauge.data.readers.conllu import conllu
from conceptgauge.data.readers.cub import cub
from conceptgauge.data.readers.derm7pt import derm7pt
from conceptgauge.data.readers.folder import folder
from conceptgauge.data.readers.pairs import pairs
from conceptgauge.data.readers.table import table
from conceptgauge.data.readers.texts import text

__all__ = ["awa2", "broden", "cebab", "celeba", "coco", "conllu", "cub", "derm7pt", "folder", "pairs", "table", "text"]
