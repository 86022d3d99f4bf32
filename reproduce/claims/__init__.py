"""A file for each table. A row is added with one `Row`, and tested with one more pair."""

from reproduce.claims import (
    caspnet,
    cervixnet,
    ensembles,
    gan,
    single_cell,
    sipakmed,
    unet,
    variants,
)

TABLES = {
    module.__name__.rpartition(".")[2]: module.TABLE
    for module in (unet, gan, ensembles, variants, sipakmed, caspnet, single_cell, cervixnet)
}
