"""A small shop's tools, and 40 requests with the writes that each should make.

A model wrote the requests and labelled them. Every write depends on a read. The first 20 only pass
results on, and the rest filter, sum or pick. Prompts are tuned on the odd-numbered ones alone.
"""

from typing import Any, Literal, NamedTuple

from typing_extensions import TypedDict

import parl

Write = tuple[Any, ...]  # A tool's name, then its arguments.


class Customer(TypedDict):
    id: int
    email: str
    city: str


class Order(TypedDict):
    id: int
    customer_id: int
    sku: str
    status: Literal["open", "late", "delivered"]
    total: int


class Product(TypedDict):
    price: int
    stock: int
    supplier: str


class Courier(TypedDict):
    name: str
    fee: int
    days: int


CUSTOMERS = {
    name: Customer(id=id, email=email, city=city)
    for name, id, email, city in [
        ("Ida", 71, "ida.b@example.org", "Oslo"),
        ("Omar", 58, "o.k@example.org", "Porto"),
        ("Mei", 93, "mei88@example.org", "Turin"),
        ("Lars", 36, "lrs@example.org", "Oslo"),
    ]
}
ORDERS = [
    Order(id=id, customer_id=customer, sku=sku, status=status, total=total)
    for id, customer, sku, status, total in [
        (504, 71, "LAMP", "late", 45),
        (517, 71, "DESK", "delivered", 210),
        (522, 71, "MUG", "late", 16),
        (539, 71, "RUG", "open", 80),
        (611, 58, "MUG", "open", 24),
        (628, 58, "RUG", "late", 160),
        (645, 58, "LAMP", "open", 90),
        (702, 93, "DESK", "open", 420),
        (719, 93, "MUG", "delivered", 8),
        (733, 93, "LAMP", "delivered", 135),
        (808, 36, "RUG", "delivered", 240),
        (815, 36, "DESK", "late", 205),
    ]
]
PRODUCTS = {
    "LAMP": Product(price=45, stock=3, supplier="Lumo"),
    "DESK": Product(price=210, stock=0, supplier="Oakline"),
    "MUG": Product(price=8, stock=64, supplier="Kiln"),
    "RUG": Product(price=80, stock=12, supplier="Weft"),
}
COURIERS = {
    city: [Courier(name=name, fee=fee, days=days) for name, fee, days in offers]
    for city, offers in {
        "Oslo": [("Fjord", 14, 2), ("Elk", 9, 5), ("Nordvei", 22, 1)],
        "Porto": [("Ribeira", 11, 3), ("Gaivota", 17, 1), ("Azul", 7, 6)],
        "Turin": [("Mole", 19, 2), ("Po", 6, 4), ("Alpi", 12, 3)],
    }.items()
}


def shop(writes: list[Write]) -> parl.App:
    """The writes take any value of the right type, so that a wrong one is counted."""
    app = parl.App("shop")

    def wrote(*write: Any) -> str:
        writes.append(write)
        return "done"

    def look_up(table: dict[Any, Any], key: Any) -> Any:
        if key not in table:
            raise parl.PermanentError(f"there is no {key}")
        return table[key]

    @app.tool(idempotent=True)
    async def find_customer(name: str) -> Customer:
        """A customer, by first name."""
        return look_up(CUSTOMERS, name)

    @app.tool(idempotent=True)
    async def list_orders(customer_id: int) -> list[Order]:
        """A customer's orders."""
        return [order for order in ORDERS if order["customer_id"] == customer_id]

    @app.tool(idempotent=True)
    async def get_order(order_id: int) -> Order:
        """One order."""
        return look_up({order["id"]: order for order in ORDERS}, order_id)

    @app.tool(idempotent=True)
    async def get_product(sku: str) -> Product:
        """One product."""
        return look_up(PRODUCTS, sku)

    @app.tool(idempotent=True)
    async def list_couriers(city: str) -> list[Courier]:
        """The couriers that deliver to a city."""
        return look_up(COURIERS, city)

    @app.tool(idempotent=False)
    async def refund(order_id: int, idempotency_key: str) -> str:
        """Refunds an order."""
        return wrote("refund", order_id)

    @app.tool(idempotent=False)
    async def add_credit(customer_id: int, amount: int) -> str:
        """Adds credit to a customer's account."""
        return wrote("add_credit", customer_id, amount)

    @app.tool(idempotent=False)
    async def send_catalog(email: str) -> str:
        """Emails the catalog."""
        return wrote("send_catalog", email)

    @app.tool(idempotent=False)
    async def restock(sku: str, supplier: str, quantity: int) -> str:
        """Buys more of a product from its supplier."""
        return wrote("restock", sku, supplier, quantity)

    @app.tool(idempotent=False)
    async def book_courier(order_id: int, courier: str, idempotency_key: str) -> str:
        """Books a courier, by name, for an order."""
        return wrote("book_courier", order_id, courier)

    return app


class Task(NamedTuple):
    request: str
    writes: list[Write]


def _task(request: str, tool: str, *calls: Any) -> Task:
    return Task(request, [(tool, *(c if isinstance(c, tuple) else (c,))) for c in calls])


_IDA, _OMAR, _MEI, _LARS = (customer["email"] for customer in CUSTOMERS.values())

TASKS = [
    _task("Send the catalog to Ida.", "send_catalog", _IDA),
    _task("Give Omar 15 in credit.", "add_credit", (58, 15)),
    _task("Restock 20 of LAMP from its supplier.", "restock", ("LAMP", "Lumo", 20)),
    _task("Send the catalog to Mei and to Lars.", "send_catalog", _MEI, _LARS),
    _task("Give the buyer of order 628 a credit of 10.", "add_credit", (58, 10)),
    _task("Credit the total of order 733 to its buyer.", "add_credit", (93, 135)),
    _task("Restock 5 of the product in order 702.", "restock", ("DESK", "Oakline", 5)),
    _task("Give Lars credit worth the price of one RUG.", "add_credit", (36, 80)),
    _task("Give Ida 5 in credit, and Mei 25.", "add_credit", (71, 5), (93, 25)),
    _task("Buy 30 more of what order 522 was for.", "restock", ("MUG", "Kiln", 30)),
    _task("Refund all of Lars's orders.", "refund", 808, 815),
    _task("Refund every order that Omar has.", "refund", 611, 628, 645),
    Task(
        "Send Omar the catalog, and give him 12 in credit.",
        [("send_catalog", _OMAR), ("add_credit", 58, 12)],
    ),
    Task(
        "Refund order 504, and give its buyer 7 in credit.",
        [("refund", 504), ("add_credit", 71, 7)],
    ),
    _task("If DESK is out of stock, restock 8.", "restock", ("DESK", "Oakline", 8)),
    _task("If order 815 is late, give its buyer 20 in credit.", "add_credit", (36, 20)),
    _task("Credit Mei with the total of order 645.", "add_credit", (93, 90)),
    _task("Restock 6 each of RUG and MUG.", "restock", ("RUG", "Weft", 6), ("MUG", "Kiln", 6)),
    _task(
        "Credit the buyer of order 611 with the price of the product in it.", "add_credit", (58, 8)
    ),
    _task(
        "Book the courier Elk for each of Lars's orders.",
        "book_courier",
        (808, "Elk"),
        (815, "Elk"),
    ),
    _task("Refund Ida's late orders.", "refund", 504, 522),
    _task("Refund Omar's open orders.", "refund", 611, 645),
    _task("Refund Mei's most expensive order.", "refund", 702),
    _task("Refund the cheapest of Ida's orders.", "refund", 522),
    _task("Give Ida one credit, for the sum of her late orders.", "add_credit", (71, 61)),
    _task("Give Mei one credit, for the sum of her delivered orders.", "add_credit", (93, 143)),
    _task("Book the cheapest courier to Ida's city for order 539.", "book_courier", (539, "Elk")),
    _task(
        "Book the fastest courier to Omar's city for order 611.", "book_courier", (611, "Gaivota")
    ),
    _task("Refund each of Omar's orders whose total is over 50.", "refund", 628, 645),
    _task("Refund those of Mei's orders that cost under 200.", "refund", 719, 733),
    _task(
        "Restock 10 of each of LAMP, DESK, MUG and RUG that has fewer than 5 in stock.",
        "restock",
        ("LAMP", "Lumo", 10),
        ("DESK", "Oakline", 10),
    ),
    _task(
        "Of Ida, Omar, Mei and Lars, send the catalog to those who live in Oslo.",
        "send_catalog",
        _IDA,
        _LARS,
    ),
    _task("Give Omar one credit, of 3 for each order that he has.", "add_credit", (58, 9)),
    _task("Restock RUG so that its stock comes to 50.", "restock", ("RUG", "Weft", 38)),
    _task(
        "Book the cheapest courier to Turin that takes at most 3 days, for order 702.",
        "book_courier",
        (702, "Alpi"),
    ),
    _task(
        "Book the cheapest courier to Porto for each of Omar's open orders.",
        "book_courier",
        (611, "Azul"),
        (645, "Azul"),
    ),
    _task("Send the catalog to whichever of Lars and Mei has more orders.", "send_catalog", _MEI),
    _task("Give the buyer of order 808 half of its total as credit.", "add_credit", (36, 120)),
    _task("Refund the late orders of Omar and of Lars.", "refund", 628, 815),
    _task(
        "Restock 4 of whichever of MUG, RUG and LAMP has the lowest stock.",
        "restock",
        ("LAMP", "Lumo", 4),
    ),
]
