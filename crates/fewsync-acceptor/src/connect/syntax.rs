//! Connection strings and URIs. An error never repeats the text, which may hold a password.

use crate::{Error, Result};

type Pairs = Vec<(String, String)>;

fn malformed(cause: &str) -> Error {
    Error::Settings(format!("the connection string is malformed: {cause}"))
}

pub(super) fn parse(text: &str) -> Result<Pairs> {
    match text.trim().strip_prefix("postgresql://").or(text.trim().strip_prefix("postgres://")) {
        Some(rest) => parse_uri(rest),
        None => parse_pairs(text),
    }
}

fn parse_pairs(text: &str) -> Result<Pairs> {
    let (mut pairs, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let pair =
            rest.split_once('=').map(|(keyword, after)| (keyword.trim_end(), after.trim_start()));
        let is_word =
            |keyword: &str| keyword.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (keyword, after) = pair
            .filter(|(keyword, _)| is_word(keyword))
            .ok_or_else(|| malformed("write KEYWORD=VALUE, or a postgres:// URI"))?;
        let is_quoted = after.starts_with('\'');
        let (mut chars, mut value) = (after[usize::from(is_quoted)..].chars(), String::new());
        loop {
            match chars.next() {
                Some('\\') => value.extend(chars.next()),
                Some('\'') if is_quoted => break,
                None if is_quoted => return Err(malformed("a quote is not closed")),
                Some(c) if is_quoted || !c.is_whitespace() => value.push(c),
                _ => break,
            }
        }
        pairs.push((keyword.into(), value));
        rest = chars.as_str().trim_start();
    }
    Ok(pairs)
}

fn parse_uri(rest: &str) -> Result<Pairs> {
    let login = rest.split_once('@').filter(|(login, _)| !login.contains('/'));
    let (login, rest) = login.unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for server in place.split('/').next().unwrap_or_default().split(',') {
        let (host, port) = match server.strip_prefix('[') {
            Some(bracketed) => {
                bracketed.split_once(']').map(|(host, port)| (host, port.trim_start_matches(':')))
            }
            None => server.split_once(':').or(Some((server, ""))),
        }
        .filter(|(host, port)| {
            !host.contains('@') && port.bytes().all(|byte| byte.is_ascii_digit())
        })
        .ok_or_else(|| {
            malformed("a host or a port is wrong; a password's / and @ must be written %2F and %40")
        })?;
        hosts.push(host);
        ports.push(port);
    }
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports)];
    let mut pairs: Vec<_> = parts.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let pair = parameter
            .split_once('=')
            .ok_or_else(|| malformed("a parameter of the URI has no ="))?;
        pairs.push(if pair == ("ssl", "true") { ("sslmode", "require") } else { pair });
    }
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8()
            .map(String::from)
            .map_err(|_| malformed("it is not UTF-8"))
    };
    pairs.into_iter().map(|(keyword, value)| Ok((decode(keyword)?, decode(value)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn both_forms_are_read_as_libpq_reads_them() {
        let cases = [
            ("", ""),
            (
                " host = db  port=1 password='a \\'b\\' =' user=x\\ y ",
                "host=db|port=1|password=a 'b' =|user=x y",
            ),
            ("postgres://", ""),
            (
                "postgresql://u:p%40%2F@h:1,[::1]:2,g/db?sslmode=require",
                "user=u|password=p@/|host=h,::1,g|port=1,2,|sslmode=require",
            ),
            ("postgres://%2Ftmp/db?application_name=a@b", "host=/tmp|application_name=a@b"),
        ];
        for (text, expected) in cases {
            let pairs: Vec<_> = parse(text)
                .unwrap()
                .iter()
                .map(|(keyword, value)| format!("{keyword}={value}"))
                .collect();
            assert_eq!(pairs.join("|"), expected);
        }
        for bad in [
            "secret",
            "password='secret",
            "mysql://u:secret@h?a=b",
            "postgres://u:secret/x@h",
            "postgres://[secret",
            "postgres://u:p@secret@h",
            "postgres://h?secret",
        ] {
            assert!(!parse(bad).unwrap_err().to_string().contains("secret"), "{bad}");
        }
    }
}
