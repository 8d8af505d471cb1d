import gc

from coverslip.cli.app import app


def main() -> None:
    try:
        app(prog_name="coverslip")
    finally:
        gc.freeze()  # else Python spends most of a second collecting on its way out


if __name__ == "__main__":
    main()
