from coverslip.cli.app import app

app(prog_name="coverslip")
