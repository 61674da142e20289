"""Stands in for a shop: indexes synthetic products, and logs synthetic visitors as UBI does.

Usage: python simulate_shop.py http://127.0.0.1:8983/solr/shop
"""

import json
import math
import random
import sys
from datetime import UTC, datetime, timedelta
from itertools import product
from urllib.request import Request, urlopen

COLOURS = ["red", "blue", "green", "black", "white", "grey", "brown", "yellow"]
ITEMS = ["shoes", "boots", "shirt", "jacket", "hat", "scarf", "bag", "belt", "socks", "gloves"]
PRODUCT_COUNT, SESSIONS_PER_QUERY, PAGE_LENGTH = 800, 60, 10
SHUFFLED_FRACTION = 0.2


def generate_product(rng, number):
    colour, item = rng.choice(COLOURS), rng.choice(ITEMS)
    document = {
        "id": f"p{number}",
        "title": " ".join([colour, item, *rng.sample(["new", "light", "warm"], rng.randrange(3))]),
        "price": round(rng.lognormvariate(3.5, 0.8), 2),
        "sales_trend": round(rng.gauss(0, 1), 2),
    }
    if rng.random() < 0.7:  # The others have no rating yet.
        document["rating"] = rng.randrange(2, 11) / 2
    return document


def compute_attraction(query, document):
    utility = 2.0 * document["title"].startswith(query) + 0.4 * document["sales_trend"]
    utility += 0.8 * (document.get("rating", 2) - 3) - 0.6 * math.log(document["price"])
    return 1 / (1 + math.exp(-utility))


def post_json(url, content):
    request = Request(url, json.dumps(content).encode(), {"Content-Type": "application/json"})
    with urlopen(request, timeout=60) as response:
        return json.load(response)


def write_json_lines(path, records):
    with open(path, "x", encoding="utf-8") as file:  # noqa: PTH123
        file.writelines(json.dumps(record) + "\n" for record in records)


def simulate_shop(core_url):
    rng, start = random.Random(0), datetime(2026, 11, 1, tzinfo=UTC)
    products = [generate_product(rng, number) for number in range(PRODUCT_COUNT)]
    post_json(f"{core_url}/update?commit=true", products)
    pages, events, feature_log = [], [], []
    for query in map(" ".join, product(COLOURS, ITEMS)):
        fields = f"*,[features store=shop efi.text='{query}']"
        parameters = {"q": query, "df": "title", "rows": PAGE_LENGTH, "fl": fields}
        hits = post_json(f"{core_url}/select", {"params": parameters})["response"]["docs"]
        feature_log += [
            {"user_query": query, "id": hit["id"], "[features]": hit["[features]"]} for hit in hits
        ]
        for _ in range(SESSIONS_PER_QUERY):
            shown = rng.sample(hits, len(hits)) if rng.random() < SHUFFLED_FRACTION else hits
            page = {
                "query_id": f"view-{len(pages)}",
                "client_id": f"visitor-{rng.randrange(2000)}",
                "timestamp": (start + timedelta(seconds=rng.randrange(10**6))).isoformat(),
            }
            hit_ids = [hit["id"] for hit in shown]
            pages.append(page | {"user_query": query, "query_response_hit_ids": hit_ids})
            for rank, hit in enumerate(shown, 1):
                if rng.random() < compute_attraction(query, hit) / rank:
                    attributes = {"object": {"object_id": hit["id"]}, "position": {"ordinal": rank}}
                    events.append(page | {"action_name": "click", "event_attributes": attributes})
    write_json_lines("ubi_queries.jsonl", pages)
    write_json_lines("ubi_events.jsonl", events)
    write_json_lines("feature_log.jsonl", feature_log)


if __name__ == "__main__":
    simulate_shop(sys.argv[1])
