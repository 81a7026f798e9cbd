"""One log format for the service and its workers, on standard error."""

import logging


def log_to_stderr(*, verbose: bool = True) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    for package in ("intarsia_service", "intarsia_store", "intarsia_worker"):
        logging.getLogger(package).setLevel(logging.INFO if verbose else logging.WARNING)
