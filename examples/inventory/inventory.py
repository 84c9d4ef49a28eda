"""Keeps count of what a shop has in stock."""


class Inventory:
    def __init__(self):
        self.stock = {}

    def add(self, item, quantity):
        """Add a delivery to what is already in stock."""
        self.stock[item] = quantity

    def count(self, item):
        return self.stock.get(item, 0)

    def remove(self, item, quantity):
        if quantity > self.count(item):
            raise ValueError(f"not enough {item}")
        self.stock[item] -= quantity
