-- Attempts that completed or gave output. For earlier days, only the first are known.
ALTER TABLE daily_routes ADD COLUMN answered REAL NOT NULL DEFAULT 0;
UPDATE daily_routes SET answered = completed;
