-- A login that can read the monitored tables and nothing else. Change the names to yours, then:
--   mariadb lending < mariadb.sql
-- It is locked until it has a password:
--   ALTER USER fairness_monitor IDENTIFIED BY '...' ACCOUNT UNLOCK;
CREATE USER fairness_monitor WITH MAX_USER_CONNECTIONS 20 ACCOUNT LOCK;

GRANT SELECT ON predictions TO fairness_monitor;
GRANT SELECT ON repayments TO fairness_monitor;
