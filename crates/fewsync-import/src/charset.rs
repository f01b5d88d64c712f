//! Which encoding an input has, and whether its text came out right.
//!
//! `chardetng` decides. It always gives an answer, even from one word, so this module adds only
//! the reasons to refuse that answer.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{ISO_8859_4, ISO_8859_13, UTF_8, WINDOWS_1251, WINDOWS_1252, WINDOWS_1257};

use crate::error::shown;
use crate::{Error, Result};

/// The detector is slow, and learns nothing from more different words than this.
const MAX_WORDS: usize = 4096;
/// The different words from which the detector tells Latin alphabets apart.
const WORDS_FOR_ALPHABET: usize = 16;
/// The different words from which it tells other scripts apart.
const WORDS_FOR_SCRIPT: usize = 4;

/// A text encoding, parsed from a label of the WHATWG Encoding Standard such as `windows-1251`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(label: &str) -> Result<Self> {
        let known = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        known.map(Self).ok_or_else(|| {
            Error::Invalid(format!(
                "{} is no known encoding; use a label such as utf-8, utf-16le, windows-1252 or shift_jis, or convert the file with iconv",
                shown(label)
            ))
        })
    }
}

/// An encoding, and the grounds for it.
pub(crate) struct Choice {
    pub(crate) encoding: &'static encoding_rs::Encoding,
    pub(crate) basis: Basis,
}

pub(crate) enum Basis {
    ByteOrderMark,
    /// The user named it.
    Given,
    /// The text is UTF-8 or UTF-16, which other encodings do not pass for.
    Evident,
    /// The detector's answer, with a word as it reads.
    Detected {
        example: String,
        /// No word so far was of another script, so a later one would show the answer wrong.
        is_western: bool,
    },
    /// Nothing but ASCII can be read, for this reason.
    InDoubt {
        reason: String,
    },
}

impl Choice {
    /// For a `sample` that is not all ASCII. `is_cut` says that it may end within a character.
    pub(crate) fn detect(sample: &[u8], is_cut: bool) -> Self {
        let utf8 = Self { encoding: UTF_8, basis: Basis::Evident };
        match str::from_utf8(sample) {
            Ok(_) => return utf8,
            Err(error) if is_cut && error.error_len().is_none() => return utf8,
            Err(_) => {}
        }
        let words = non_ascii_words(sample);
        // This is UTF-8 with some bad bytes, each of which is an error at its own line.
        if 2 * words.iter().filter(|word| str::from_utf8(word).is_ok()).count() >= words.len() {
            return utf8;
        }
        let read = |encoding: &'static encoding_rs::Encoding, word: &[u8]| {
            encoding.decode_without_bom_handling(word).0.into_owned()
        };
        // The detector takes a lone sign, as in "£250", for a letter of another alphabet.
        let (evidence, signs): (Vec<_>, Vec<_>) =
            words.into_iter().partition(|word| !has_only_signs(&read(WINDOWS_1252, word)));
        let word = evidence.first().or(signs.first()).copied().unwrap_or_default();
        match ask_detector(&evidence) {
            Ok(encoding) => {
                let is_western = encoding == WINDOWS_1252
                    && !evidence.iter().any(|word| has_other_script(&read(encoding, word)));
                Self {
                    encoding,
                    basis: Basis::Detected { example: read(encoding, word), is_western },
                }
            }
            Err(rival) => {
                let tells_apart = |word: &&[u8]| read(rival, word) != read(WINDOWS_1252, word);
                let word = evidence.iter().copied().find(tells_apart).unwrap_or(word);
                let [one, other] = [rival, WINDOWS_1252].map(|encoding| {
                    format!("--encoding {} gives {}", encoding.name(), shown(&read(encoding, word)))
                });
                let reason = format!(
                    "this is not UTF-8, and too little of the text tells what it is; name the encoding (for example, {one}, and {other})"
                );
                Self { encoding: UTF_8, basis: Basis::InDoubt { reason } }
            }
        }
    }
}

/// The different words that are not ASCII. A repeated word is no further evidence.
fn non_ascii_words(sample: &[u8]) -> Vec<&[u8]> {
    let mut seen = HashSet::new();
    // No encoding uses these bytes within a character.
    let words = sample.split(|byte| *byte < b'0' || *byte == b';');
    words.filter(|word| !word.is_ascii() && seen.insert(*word)).take(MAX_WORDS).collect()
}

/// The detector's answer if it can be trusted, or else the likeliest rival of Windows-1252.
fn ask_detector(
    words: &[&[u8]],
) -> std::result::Result<&'static encoding_rs::Encoding, &'static encoding_rs::Encoding> {
    if words.is_empty() {
        return Ok(WINDOWS_1252);
    }
    let text = words.join(&b' ');
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&text, false);
    // A country's domain makes the detector lean towards that country's encodings.
    let [guess, leaning_west] =
        [None, Some(&b"fr"[..])].map(|tld| detector.guess(tld, Utf8Detection::Deny));
    let western = WINDOWS_1252.decode_without_bom_handling(&text).0;
    let agrees = guess.decode_without_bom_handling(&text).0 == western;
    if words.len() >= WORDS_FOR_ALPHABET {
        return Ok(if agrees { WINDOWS_1252 } else { guess });
    }
    let looks_western =
        4 * western.split(' ').filter(|word| is_garbled(word)).count() <= words.len();
    // A lone "Tromsø" or "così" is often taken for a Baltic word.
    let is_weak = words.len() <= 2 && [WINDOWS_1257, ISO_8859_4, ISO_8859_13].contains(&guess);
    if looks_western && (agrees || is_weak) {
        Ok(WINDOWS_1252)
    } else if agrees {
        // Short Cyrillic words are what it most often takes for Western ones.
        Err(WINDOWS_1251)
    } else if words.len() >= WORDS_FOR_SCRIPT && guess == leaning_west {
        Ok(guess)
    } else {
        Err(guess)
    }
}

/// Whether all that is not ASCII in a word is signs that stand alone, as in "£5" or "don’t".
fn has_only_signs(word: &str) -> bool {
    let has_letter = word.chars().any(|c| c >= 'À' && c.is_alphabetic());
    let has_run = word.split(|c: char| c.is_ascii()).any(|run| run.chars().count() > 1);
    !has_letter && !has_run && !is_garbled(word)
}

/// Whether no Western language has such a word: "Èâàí" or "Wroc³aw".
fn is_garbled(word: &str) -> bool {
    let chars: Vec<char> = word.chars().collect();
    let is_odd_sign =
        |c: char| !c.is_ascii() && !c.is_alphabetic() && !"‘’´–—…·°\u{a0}\u{ad}".contains(c);
    let is_odd = |three: &[char]| {
        three.iter().all(|c| !c.is_ascii())
            || (three[0].is_alphabetic() && is_odd_sign(three[1]) && three[2].is_alphabetic())
    };
    (chars.len() == 2 && chars.iter().all(|c| !c.is_ascii() && c.is_alphabetic()))
        || chars.iter().any(|c| c.is_control())
        || chars.windows(3).any(is_odd)
}

/// Whether a text has four accented letters in a row, as Cyrillic has when read as Windows-1252.
fn has_other_script(text: &str) -> bool {
    text.split(|c: char| c.is_ascii() || !c.is_alphabetic()).any(|run| run.chars().count() >= 4)
}

/// An input's encoding, shared by its decoder and its readers. It stays open while the input is
/// all ASCII, however long that is.
#[derive(Clone, Default)]
pub(crate) struct Charset(Arc<OnceLock<Choice>>);

impl Charset {
    pub(crate) fn settle(&self, choice: Choice) -> &Choice {
        self.0.get_or_init(|| choice)
    }

    /// Decoded bytes as text. The decoder leaves invalid UTF-8 where the input was malformed.
    pub(crate) fn check<'a>(&self, bytes: &'a [u8], line: u64) -> Result<&'a str> {
        let text = str::from_utf8(bytes).map_err(|_| Error::at(line, self.malformed()))?;
        if let Some(Choice { encoding, basis: Basis::Detected { is_western, .. } }) = self.0.get()
            && !text.is_ascii()
            && (is_misread(text, encoding) || (*is_western && has_other_script(text)))
        {
            return Err(Error::at(line, self.malformed()));
        }
        Ok(text)
    }

    fn malformed(&self) -> String {
        let (name, basis) = match self.0.get() {
            Some(choice) => (choice.encoding.name(), &choice.basis),
            None => (UTF_8.name(), &Basis::Evident),
        };
        match basis {
            Basis::InDoubt { reason } => reason.clone(),
            Basis::ByteOrderMark => format!(
                "this is not {name}, as the byte-order mark says, which overrides --encoding; mend the line"
            ),
            Basis::Given => {
                format!("this is not {name}; mend the line, or give another --encoding")
            }
            Basis::Evident | Basis::Detected { .. } => format!(
                "this is not {name}, as other lines seem to be; save the file in one encoding, or if it has one, name it with --encoding"
            ),
        }
    }

    /// What the user should know of a guess.
    pub(crate) fn notice(&self) -> Option<String> {
        let Choice { encoding, basis: Basis::Detected { example, .. } } = self.0.get()? else {
            return None;
        };
        Some(format!(
            "the text is not UTF-8, and was read as {}, which gives {}; --encoding overrides that",
            encoding.name(),
            shown(example)
        ))
    }
}

/// Any bytes are valid in a single-byte encoding, so a wrong guess shows only in the text: as
/// control characters, or as UTF-8 read a byte at a time ("ZoÃ«").
fn is_misread(text: &str, encoding: &'static encoding_rs::Encoding) -> bool {
    if !encoding.is_single_byte() {
        return false;
    }
    if text.contains(|c: char| c.is_control() && !c.is_ascii()) {
        return true;
    }
    let bytes = encoding.encode(text).0;
    let Ok(as_utf8) = str::from_utf8(&bytes) else { return false };
    // A pair or two of bytes can be valid UTF-8 by chance, as in "CAFÉ’S" or "PÓŁ".
    let is_telling = |c: char| encoding == WINDOWS_1252 && !('\u{180}'..'\u{800}').contains(&c);
    let mut non_ascii = as_utf8.chars().filter(|c| !c.is_ascii());
    non_ascii.clone().count() > 2 || non_ascii.any(is_telling)
}
