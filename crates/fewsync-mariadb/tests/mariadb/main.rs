//! Tests the plugin in a real server. `scripts/mariadb test` builds it and runs these.

mod backups;
mod collations;
mod comparison;
mod crashes;
mod ddl;
mod faults;
mod guide;
mod interleavings;
mod operation;
mod oracle;
mod random_sql;
mod replication;
mod server;
