import pytest
from inventory import Inventory


def test_deliveries_add_up():
    shop = Inventory()
    shop.add("apple", 3)
    shop.add("apple", 2)
    assert shop.count("apple") == 5


def test_a_sale_lowers_the_count():
    shop = Inventory()
    shop.add("pear", 3)
    shop.remove("pear", 2)
    assert shop.count("pear") == 1


def test_cannot_sell_what_is_not_there():
    with pytest.raises(ValueError):
        Inventory().remove("plum", 1)
