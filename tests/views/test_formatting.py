from desim.views.formatting import short_names


def test_long_names_keep_what_tells_them_apart():
    names = ["Asia Pacific (Tokyo) ap-northeast-1", "Asia Pacific (Hong Kong) ap-east-1", "Asia", "EU (Milan)"]
    assert short_names(names, 14) == ["Tokyo", "Hong Kong", "Asia", "EU (Milan)"]
    assert short_names(["compute-node-000017", "compute-node-000018"], 10) == ["compu…0017", "compu…0018"]
