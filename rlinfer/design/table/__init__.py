"""The table: checked, coded, joined into transitions and held in partitions."""
