"""Facts about models: shapes, cost, dataflow, faults and differences."""
