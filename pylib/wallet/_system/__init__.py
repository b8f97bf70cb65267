"""This machine's files, locks, programs and terminal, as the layers above use them."""
