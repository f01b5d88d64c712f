//! `synchronous_standby_names`.

/// The standbys that commits wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StandbyNames {
    /// Whether any `count` of them will do, or only the first that are connected.
    pub(super) is_quorum: bool,
    pub(super) count: usize,
    pub(super) names: Vec<String>,
}

/// Each name and each other character, with whether it was in quotes.
fn words(text: &str) -> Vec<(String, bool)> {
    let is_in_name = |c: &char| c.is_alphanumeric() || !c.is_ascii() || "_$".contains(*c);
    let (mut words, mut chars) = (Vec::new(), text.chars().peekable());
    while let Some(first) = chars.next() {
        let mut word = String::new();
        if first == '"' {
            while let Some(c) = chars.next()
                && (c != '"' || chars.next_if_eq(&'"').is_some())
            {
                word.push(c);
            }
        } else if first.is_whitespace() {
            continue;
        } else {
            word.push(first);
            word.extend(std::iter::from_fn(|| {
                chars.next_if(|c| is_in_name(&first) && is_in_name(c))
            }));
        }
        words.push((word, first == '"'));
    }
    words
}

impl StandbyNames {
    /// The server has checked the text already.
    pub(crate) fn parse(text: &str) -> Self {
        let words = words(text);
        let is = |word: &(String, bool), mark: &str| !word.1 && word.0.eq_ignore_ascii_case(mark);
        let (head, list) = words.split_at(words.iter().position(|word| is(word, "(")).unwrap_or(0));
        let names = list.iter().filter(|word| !["(", ",", ")"].iter().any(|mark| is(word, mark)));
        Self {
            is_quorum: head.first().is_some_and(|word| is(word, "any")),
            count: head.last().and_then(|word| word.0.parse().ok()).unwrap_or(1),
            names: names.map(|word| word.0.clone()).collect(),
        }
    }

    /// How many of the standbys it takes to be sure of every commit, if that is more than one.
    pub(crate) fn needed_for_recovery(&self) -> Option<usize> {
        Some((self.names.len() + 1).saturating_sub(self.count))
            .filter(|needed| self.is_quorum && *needed > 1)
    }

    /// The first place in the list that a standby of this name takes.
    pub(super) fn priority_of(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| own == "*" || own.eq_ignore_ascii_case(name))
    }
}

#[cfg(test)]
mod tests {
    use super::StandbyNames;

    #[test]
    fn each_form_is_read_as_the_server_reads_it() {
        let cases = [
            ("", "false 1 "),
            ("a, B_2", "false 1 a|B_2"),
            ("2 (a,*)", "false 2 a|*"),
            ("FIRST 1 (\"any\", \"x-\"\"(y\")", "false 1 any|x-\"(y"),
            ("any 2(a , b,é)", "true 2 a|b|é"),
        ];
        for (text, expected) in cases {
            let StandbyNames { is_quorum, count, names } = StandbyNames::parse(text);
            assert_eq!(format!("{is_quorum} {count} {}", names.join("|")), expected);
        }
    }
}
