"""A web service as it is written for AWS Lambda. It knows nothing of Wallet."""

import os

from fastapi import FastAPI, HTTPException
from mangum import Mangum
from pydantic import BaseModel
from sqlalchemy import create_engine, text

engine = create_engine(os.environ["DATABASE_URL"])
app = FastAPI()


class Order(BaseModel):
    item: str


@app.post("/orders", status_code=201)
def add(order: Order):
    with engine.begin() as connection:
        insert = text("insert into orders (item) values (:item) returning id")
        return {"id": connection.scalar(insert, {"item": order.item})}


@app.get("/orders/{id}")
def get(id: int):
    with engine.connect() as connection:
        item = connection.scalar(text("select item from orders where id = :id"), {"id": id})
    if item is None:
        raise HTTPException(404)
    return {"item": item, "stage": os.environ["STAGE"]}


handler = Mangum(app)
