package dbtest

// The engines that have a server.
var (
	PostgresEngine       = Engine{"PostgreSQL", NewPostgres}
	Postgres18Engine     = Engine{"PostgreSQL18", NewPostgres18}
	PooledPostgresEngine = Engine{"PgBouncer", NewPooledPostgres}
	MariaDBEngine        = Engine{"MariaDB", NewMariaDB}
	MySQLEngine          = Engine{"MySQL", NewMySQL}
)
