from price import half_of


def test_a_half_cent_goes_up():
    assert [half_of(cents) for cents in (4, 5, 7)] == [2, 3, 4]
