-- A login that can read the monitored tables and nothing else. Change the names to yours, then:
--   psql -d lending -f postgresql.sql -c '\password fairness_monitor'
-- The limit leaves room for two replicas and a retraining job.
CREATE ROLE fairness_monitor LOGIN CONNECTION LIMIT 20;
ALTER ROLE fairness_monitor SET default_transaction_read_only = on;

GRANT USAGE ON SCHEMA public TO fairness_monitor;
GRANT SELECT ON public.predictions, public.repayments TO fairness_monitor;
