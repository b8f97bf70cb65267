"""It connects at its top level, as AWS advises."""

import os

import psycopg

connection = psycopg.connect(os.environ["DATABASE_URL"].replace("+psycopg", ""))


def handler(event, context):
    return connection.execute("select count(*), pg_backend_pid() from orders").fetchone()
