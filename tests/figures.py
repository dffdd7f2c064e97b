"""Reading a report as JSON."""


def of(report, group=""):
    """Values by method and metric, from the first group whose name begins with `group`."""
    name, found = next(name for name in report["groups"] if name.startswith(group)), {}
    for row in report["rows"]:
        if row["group"] == name:
            found.setdefault(row["method"], {})[row["metric"]] = row["value"]
    return found
