//! Random tables, and statements on them whose outcome does not depend on the optimizer's plan.
//!
//! Every row has its own number in the column `n`, which orders whatever must happen in an order.

use fastrand::Rng;

struct Type {
    sql: &'static str,
    values: &'static [&'static str],
    prefix: Prefix,
}

#[derive(PartialEq)]
enum Prefix {
    Never,
    Maybe,
    Always,
}

const SIGNED: &[&str] = &["-128", "-1", "0", "1", "2", "3", "100", "127"];
const WIDE: &[&str] =
    &["-8388608", "-32768", "-256", "-1", "0", "1", "255", "256", "32767", "8388607"];
const HUGE: &[&str] =
    &["0", "1", "255", "256", "4294967296", "9223372036854775808", "18446744073709551615"];
const REAL: &[&str] = &["-1024e0", "-1.5e0", "-0e0", "0e0", "0.25e0", "1e0", "1.5e0", "65536e0"];
const DECIMAL: &[&str] = &["-99999.99", "-1.01", "-0.01", "0", "0.01", "1", "1.01", "99999.99"];
const TEXT: &[&str] = &[
    "''",
    "' '",
    "'a'",
    "'A'",
    "'a '",
    "'a\\t'",
    "'ab'",
    "'aB'",
    "'abc'",
    "'ä'",
    "'b'",
    "'ss'",
    "'ß'",
    "'abcdefgh'",
    "'abcdefghi'",
    "'abcdefgh \\t'",
    "'a        b'",
    "'z'",
];
const BYTES: &[&str] = &[
    "x''",
    "x'00'",
    "x'0000'",
    "x'20'",
    "x'61'",
    "x'6100'",
    "x'6120'",
    "x'6162'",
    "x'ff'",
    "x'ffff'",
    "x'0102030405060708'",
    "x'010203040506070800'",
];
const LONG: &[&str] = &[
    "''",
    "'a'",
    "'ab'",
    "'B'",
    "'b '",
    "'abc'",
    "'abcdefghij'",
    "'z'",
    "REPEAT('a', 300)",
    "REPEAT('b', 40000)",
];
const DATES: &[&str] =
    &["'1971-01-01'", "'1999-12-31'", "'2000-01-01'", "'2024-02-29'", "'2037-12-31'"];
const INSTANTS: &[&str] = &[
    "'1971-01-01 00:00:00'",
    "'2000-01-01 00:00:00.001'",
    "'2000-01-01 00:00:00'",
    "'2037-06-01 23:59:59'",
];
const TIMES: &[&str] =
    &["'-838:59:59'", "'-00:00:00.5'", "'00:00:00'", "'00:00:00.5'", "'100:00:00'"];
const UUIDS: &[&str] = &[
    "'00000000-0000-0000-0000-000000000000'",
    "'11111111-0000-1000-8000-000000000002'",
    "'22222222-0000-1000-8000-000000000001'",
    "'ffffffff-0000-4000-8000-000000000000'",
];

const fn plain(sql: &'static str, values: &'static [&'static str]) -> Type {
    Type { sql, values, prefix: Prefix::Never }
}

const fn string(sql: &'static str, values: &'static [&'static str]) -> Type {
    Type { sql, values, prefix: Prefix::Maybe }
}

const TYPES: &[Type] = &[
    plain("TINYINT", SIGNED),
    plain("TINYINT UNSIGNED", &["0", "1", "127", "128", "255"]),
    plain("SMALLINT", SIGNED),
    plain("MEDIUMINT", WIDE),
    plain("INT", WIDE),
    plain("BIGINT", WIDE),
    plain("BIGINT UNSIGNED", HUGE),
    plain("FLOAT", REAL),
    plain("DOUBLE", REAL),
    plain("DECIMAL(7, 2)", DECIMAL),
    plain("DECIMAL(65, 30)", DECIMAL),
    plain("BIT(11)", &["0", "1", "255", "256", "2047"]),
    plain("YEAR", &["1901", "1999", "2000", "2155"]),
    plain("DATE", DATES),
    plain("DATETIME(3)", INSTANTS),
    plain("TIMESTAMP(6)", INSTANTS),
    plain("TIME(1)", TIMES),
    plain("ENUM('a', 'b', 'c')", &["'a'", "'b'", "'c'"]),
    plain(
        "SET('a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i')",
        &["''", "'a'", "'a,i'", "'h'", "'i'"],
    ),
    plain("INET6", &["'::'", "'::1'", "'2001:db8::1'", "'ffff::'"]),
    plain("UUID", UUIDS),
    string("CHAR(12)", TEXT),
    string("CHAR(12) CHARSET latin1", TEXT),
    string("CHAR(12) CHARSET utf16", TEXT),
    string("VARCHAR(12)", TEXT),
    string("VARCHAR(100) COLLATE utf8mb4_bin", TEXT),
    string("VARCHAR(12) COLLATE utf8mb4_unicode_ci", TEXT),
    string("VARCHAR(12) COLLATE utf8mb4_general_nopad_ci", TEXT),
    string("VARCHAR(12) COLLATE utf8mb4_uca1400_as_cs", TEXT),
    string("VARCHAR(12) COLLATE latin1_german2_ci", TEXT),
    string("BINARY(10)", BYTES),
    string("VARBINARY(10)", BYTES),
    Type { sql: "TEXT", values: LONG, prefix: Prefix::Always },
    Type { sql: "TINYBLOB", values: BYTES, prefix: Prefix::Always },
    Type { sql: "LONGBLOB", values: LONG, prefix: Prefix::Always },
];

struct Column {
    name: String,
    kind: &'static Type,
    is_nullable: bool,
}

pub struct Generator {
    pub rng: Rng,
    /// The last is virtual, and repeats the first.
    columns: Vec<Column>,
    /// The name of each index that may exist, and its columns.
    indexes: Vec<(String, Vec<usize>)>,
    last_n: u64,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut columns = Vec::from_iter((0..rng.usize(2..6)).map(|number| Column {
            name: format!("c{number}"),
            kind: &TYPES[rng.usize(..TYPES.len())],
            is_nullable: rng.bool(),
        }));
        columns.push(Column { name: "v".into(), kind: columns[0].kind, is_nullable: true });
        Self { rng, columns, indexes: Vec::new(), last_n: 0 }
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn stored_columns(&self) -> usize {
        self.columns.len() - 1
    }

    /// Gives the key's parts, and remembers its columns.
    fn key(&mut self, name: &str, among: usize, ends_with_n: bool) -> String {
        let mut columns = Vec::from_iter(0..among);
        self.rng.shuffle(&mut columns);
        columns.truncate(self.rng.usize(1..4));
        let mut parts = Vec::new();
        for &column in &columns {
            let Column { name, kind, .. } = &self.columns[column];
            let is_cut = kind.prefix == Prefix::Always
                || (kind.prefix == Prefix::Maybe && self.rng.u8(..4) == 0);
            let length = if is_cut { format!("({})", self.rng.u8(1..10)) } else { String::new() };
            parts.push(format!(
                "{name}{length}{}",
                if self.rng.u8(..4) == 0 { " DESC" } else { "" }
            ));
        }
        parts.extend(ends_with_n.then(|| self.pick(&["n", "n DESC"]).into()));
        self.indexes.push((name.into(), columns));
        parts.join(", ")
    }

    fn index(&mut self) -> String {
        let (name, kind) =
            (format!("i{}", self.indexes.len()), self.pick(&["KEY", "KEY", "KEY", "UNIQUE"]));
        let ends_with_n = self.rng.u8(..5) == 0;
        format!("{kind} {name} ({})", self.key(&name, self.columns.len(), ends_with_n))
    }

    pub fn create_table(&mut self, may_be_temporary: bool) -> String {
        let mut items = vec!["n INT NOT NULL".to_owned()];
        for Column { name, kind, is_nullable } in &self.columns[..self.stored_columns()] {
            items.push(format!(
                "{name} {} {}",
                kind.sql,
                if *is_nullable { "NULL" } else { "NOT NULL" }
            ));
        }
        items.push(format!("v {} AS (c0) VIRTUAL INVISIBLE", self.columns[0].kind.sql));
        match self.rng.u8(..5) {
            0 => {}
            1 | 2 => items.push("PRIMARY KEY (n)".into()),
            kind => items.push(format!(
                "PRIMARY KEY ({})",
                self.key("PRIMARY", self.stored_columns(), kind == 3)
            )),
        }
        for _ in 0..self.rng.u8(1..4) {
            items.push(self.index());
        }
        let items = items.join(", ");
        let can_partition =
            !items.contains("UNIQUE") && !self.indexes.iter().any(|it| it.0 == "PRIMARY");
        match self.rng.u8(..6) {
            0 if may_be_temporary => format!("CREATE TEMPORARY TABLE t ({items})"),
            1 | 2 if can_partition => {
                format!("CREATE TABLE t ({items}) PARTITION BY HASH (n) PARTITIONS 3")
            }
            _ => format!("CREATE TABLE t ({items})"),
        }
    }

    fn value(&mut self, column: usize) -> &'static str {
        if self.columns[column].is_nullable && self.rng.u8(..6) == 0 {
            return "NULL";
        }
        self.pick(self.columns[column].kind.values)
    }

    fn comparison(&mut self, column: usize) -> String {
        let (name, one, other) =
            (self.columns[column].name.clone(), self.value(column), self.value(column));
        match self.rng.u8(..9) {
            0 => format!("{name} BETWEEN {one} AND {other}"),
            1 => format!("{name} IN ({one}, {other})"),
            2 => format!("{name} IS {}", self.pick(&["NULL", "NOT NULL"])),
            // With 'a%' the server's range would miss 'a\t' under a binary collation, in any engine.
            3 if self.columns[column].kind.prefix != Prefix::Never => format!("{name} LIKE 'ab%'"),
            _ => format!("{name} {} {one}", self.pick(&["=", "<=>", "<", "<=", ">", ">=", "<>"])),
        }
    }

    /// An index hint, a condition that suits that index, and its columns.
    fn search(&mut self) -> (String, String, Vec<usize>) {
        let (name, columns) = self.indexes[self.rng.usize(..self.indexes.len())].clone();
        let equal = self.rng.usize(..columns.len());
        let mut terms = Vec::new();
        for &column in &columns[..equal] {
            terms.push(format!("{} <=> {}", self.columns[column].name.clone(), self.value(column)));
        }
        terms.push(self.comparison(columns[equal]));
        let (mut condition, any) = (terms.join(" AND "), self.rng.usize(..self.columns.len()));
        match self.rng.u8(..10) {
            0 => {
                return (
                    "/* any index */".into(),
                    format!("{condition} OR {}", self.comparison(any)),
                    columns,
                );
            }
            1 => {
                return (
                    "/* any index */".into(),
                    format!("{condition} AND {}", self.comparison(any)),
                    columns,
                );
            }
            2 => condition = format!("{condition} AND n > {}", self.rng.u64(..=self.last_n)),
            3 => condition = "TRUE".into(),
            _ => {}
        }
        (format!("FORCE INDEX (`{name}`)"), condition, columns)
    }

    fn names(&self, columns: &[usize], pattern: &str) -> String {
        Vec::from_iter(columns.iter().map(|at| pattern.replace('?', &self.columns[*at].name)))
            .join(", ")
    }

    /// A query, and whether the order of its rows is fixed.
    pub fn query(&mut self, may_lock: bool) -> (String, bool) {
        let (hint, condition, columns) = self.search();
        let (from, first) =
            (format!("FROM t {hint} WHERE {condition}"), self.columns[columns[0]].name.clone());
        let lock =
            if may_lock { self.pick(&["", "", "FOR UPDATE", "LOCK IN SHARE MODE"]) } else { "" };
        // Values that are equal may differ, as 'a' and 'A' do, but their ranks cannot.
        let rank = "(SELECT COUNT(*) FROM t u USE INDEX () WHERE u.? < t.?)";
        match self.rng.u8(..7) {
            0 | 1 => (format!("SELECT * {from} {lock}"), false),

            2 => (format!("SELECT {} {from} {lock}", self.names(&columns, "?")), false),
            3 | 4 => {
                let (pattern, limit) = (self.pick(&["?", "? DESC"]), self.rng.u8(1..30));
                let (ranks, order) = (
                    self.names(&columns, &format!("? IS NULL, {rank}")),
                    self.names(&columns, pattern),
                );
                (format!("SELECT {ranks} {from} ORDER BY {order} LIMIT {limit}"), true)
            }
            5 => (format!("SELECT COUNT(DISTINCT {first}) {from}"), true),
            _ => (
                format!(
                    "SELECT a.n, t.n FROM t a STRAIGHT_JOIN t {hint} ON t.{first} = a.{first} WHERE a.n % 7 = 0"
                ),
                false,
            ),
        }
    }

    fn row(&mut self) -> String {
        self.last_n += 1;
        let values = Vec::from_iter((0..self.stored_columns()).map(|column| self.value(column)));
        format!("({}, {})", self.last_n, values.join(", "))
    }

    pub fn change(&mut self) -> String {
        let column = self.rng.usize(..self.stored_columns());
        let assignment = format!("c{column} = {}", self.value(column));
        let ((hint, condition, _), limit) = (self.search(), self.rng.u8(1..4));
        let kind = self.rng.u8(..14);
        let rows = Vec::from_iter((0..self.rng.u8(1..8)).map(|_| self.row())).join(", ");
        let names = self.names(&Vec::from_iter(0..self.stored_columns()), "?");
        let into = format!("INTO t (n, {names}) VALUES {rows}");
        match kind {
            0..3 => format!("INSERT {into}"),
            3..6 => format!("INSERT IGNORE {into}"),
            6 => format!("REPLACE {into}"),
            7 => format!("INSERT {into} ON DUPLICATE KEY UPDATE {assignment}"),
            8 => format!("UPDATE t {hint} SET {assignment} WHERE {condition} AND n % 3 = 0"),
            9 => format!(
                "UPDATE IGNORE t SET {assignment} WHERE {condition} ORDER BY n LIMIT {limit}"
            ),
            10 => format!("UPDATE t {hint} SET n = -n WHERE {condition}"),
            11 => format!("UPDATE t SET {assignment} WHERE n = {}", self.rng.u64(..=self.last_n)),
            12 => format!("DELETE FROM t WHERE {condition} ORDER BY n LIMIT {limit}"),
            _ => format!("DELETE t FROM t {hint} WHERE {condition} AND n % 4 = 0"),
        }
    }

    pub fn ddl(&mut self) -> String {
        match self.rng.u8(..8) {
            0 => "ALTER TABLE t FORCE".into(),
            1 => "TRUNCATE TABLE t".into(),
            2 | 3 if self.indexes.len() > 1 => {
                format!(
                    "ALTER TABLE t DROP INDEX `{}`",
                    self.indexes[self.rng.usize(..self.indexes.len())].0
                )
            }
            _ => format!("ALTER TABLE t ADD {}", self.index()),
        }
    }
}
