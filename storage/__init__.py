"""The ledger: schema, migrations, transactions and queries."""
