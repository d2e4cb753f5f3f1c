from logtail import follow


def test_yields_what_is_there(tmp_path):
    log = tmp_path / "log"
    log.write_text("one\ntwo\n")
    assert list(follow(log, 1)) == ["one", "two"]


def test_waits_for_the_end_of_a_line(tmp_path):
    log = tmp_path / "log"
    log.write_text("one\ntw")
    lines = follow(log, 1)
    assert next(lines) == "one"
    with log.open("a") as writer:
        writer.write("o\nthr")
    assert list(lines) == ["two"]
