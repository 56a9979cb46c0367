from rich.console import Console

from autotune.reports.tables import run_table


def rendered(rows):
    console = Console(width=200, record=True)
    console.print(run_table(rows))
    return console.export_text()


def row(name, **figures):
    return {"id": name, "config": {"algorithm": "a", "tile": 2}, "time_us": 5.0, **figures}


def test_a_name_stays_text():
    text = rendered([row("[bold]x[/] :smile: \x1b[2J é")])
    assert r"[bold]x[/] :smile: \x1b[2J é" in text
    assert "\x1b" not in text


def test_the_last_line_is_the_geometric_mean():
    last = rendered([row("a", share=0.4, gain=1), row("b", share=0.9, gain=4)]).splitlines()[-1]
    assert last.split() == ["geometric", "mean", "60.0%", "2.00×"]
