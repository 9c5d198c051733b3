"""Users' tables, from files and other libraries, into environments."""
