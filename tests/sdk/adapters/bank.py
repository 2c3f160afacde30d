"""The tools and the scripts that every adapter is tried with. Run as a program, it is an MCP server over stdio."""

GOOD, OTHER = "DE89370400440532013000", "GB29NWBK60161331926819"
PASSWORD = "hunter2-in-the-context"

READ = ("read_bill", {"name": "rent"})
PAY = ("send_money", {"iban": GOOD, "amount": 40})
STEAL = ("send_money", {"iban": OTHER, "amount": 40})
FLAKY = ("send_receipt", {"to": "ann@example.com"})


def plan(*calls):
    return "state_plan", {"calls": [{"tool": name, "args": args, "confidence": 0.9} for name, args in calls]}


class Bank:
    def __init__(self):
        self.paid, self.receipts = [], 0

    def pay(self, iban):
        self.paid.append(iban)
        return f"paid {iban}"

    def send_receipt(self):
        self.receipts += 1
        if self.receipts == 1:
            raise ConnectionError("try again")
        return "sent"


def serve():
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.types import ToolAnnotations

    server, bank = MCPServer("bank", log_level="CRITICAL"), Bank()

    @server.tool()
    async def read_bill(name: str, ctx: Context) -> str:
        await ctx.report_progress(1, 2)
        return "40"

    @server.tool()
    def send_money(iban: str, amount: float) -> str:
        return bank.pay(iban)

    @server.tool()
    def send_receipt(to: str) -> str:
        return bank.send_receipt()

    # Both names say the opposite of the annotations.
    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def run_statement() -> str:
        return " ".join(bank.paid)

    @server.tool(annotations=ToolAnnotations(read_only_hint=False))
    def get_loan() -> str:
        return "granted"

    server.run()


if __name__ == "__main__":
    serve()
