//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use super::text_serde::serde_as_text;
use super::value::quoted;
use crate::limits::MAX_DECIMAL_DIGITS;
use crate::{Error, ErrorKind, Result};

const MOST_DIGITS: u32 = MAX_DECIMAL_DIGITS as u32;

/// An exact number of up to [38 digits](MAX_DECIMAL_DIGITS), any of which may follow the point.
///
/// It keeps its scale, so `10.00` prints as `10.00`, but it compares by value, so that equals `10`.
/// Parsing also takes a plus sign and an exponent. It has no arithmetic: to compute, read the column
/// as a type such as `rust_decimal::Decimal`.
#[derive(Clone, Copy, Default)]
pub struct Decimal {
    /// An `i128` in halves, since its alignment would enlarge every `Value`.
    high: i64,
    low: u64,
    scale: u8,
}

impl Decimal {
    /// `coefficient` with its last `scale` digits after the point, if it is within the limit.
    pub fn new(coefficient: i128, scale: u32) -> Option<Self> {
        let fits = coefficient.unsigned_abs() < 10_u128.pow(MOST_DIGITS) && scale <= MOST_DIGITS;
        let (high, low) = ((coefficient >> 64) as i64, coefficient as u64);
        fits.then_some(Self { high, low, scale: scale as u8 })
    }

    /// Its digits without the point: 1050 for `10.50`.
    pub fn coefficient(self) -> i128 {
        i128::from(self.high) << 64 | i128::from(self.low)
    }

    /// The number of digits after the point.
    pub fn scale(self) -> u32 {
        self.scale.into()
    }

    /// By the shortest text that reads as `number`.
    pub(crate) fn from_float(number: f64) -> Result<Self> {
        format!("{number:e}").parse()
    }

    /// The float whose shortest text has this value, if there is one.
    pub(crate) fn to_float(self) -> Option<f64> {
        let number = self.to_string().parse().ok()?;
        (Self::from_float(number).ok()? == self).then_some(number)
    }

    /// Its value, if that has no fraction.
    pub(crate) fn to_whole(self) -> Option<i128> {
        let (whole, fraction) = self.parts();
        (fraction == 0).then_some(whole)
    }

    /// The whole part, and the fraction at the largest scale. Both have the number's sign.
    fn parts(self) -> (i128, i128) {
        let (coefficient, one) = (self.coefficient(), 10_i128.pow(self.scale()));
        (coefficient / one, coefficient % one * 10_i128.pow(MOST_DIGITS - self.scale()))
    }

    /// `digits` are ASCII. A negative `scale` stands for zeros after them.
    fn from_digits(mut digits: impl Iterator<Item = u8>, scale: i64, sign: i128) -> Option<Self> {
        let append = |number: i128, digit| number.checked_mul(10)?.checked_add(i128::from(digit));
        let mut number = digits.try_fold(0, |number, digit| append(number, digit - b'0'))?;
        if scale < 0 && number != 0 {
            number = number.checked_mul(10_i128.checked_pow((-scale).try_into().ok()?)?)?;
        }
        Self::new(sign * number, scale.max(0).try_into().ok()?)
    }
}

impl FromStr for Decimal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = whole.bytes().chain(fraction.bytes());
        let is_number =
            whole.len() + fraction.len() > 0 && digits.clone().all(|d| d.is_ascii_digit());
        let Some(exponent) = exponent.parse::<i32>().ok().filter(|_| is_number) else {
            return Err(Error::invalid(format!(
                "{} is not a decimal such as -12.50",
                quoted(text)
            )));
        };
        let scale = fraction.len() as i64 - i64::from(exponent);
        Self::from_digits(digits, scale, if text.starts_with('-') { -1 } else { 1 }).ok_or_else(
            || {
                let message =
                    format!("{} is over a decimal's limit of {MOST_DIGITS} digits", quoted(text));
                Error::new(ErrorKind::Limit, message)
            },
        )
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (coefficient, scale) = (self.coefficient(), usize::from(self.scale));
        let mut digits = format!("{:01$}", coefficient.unsigned_abs(), scale + 1);
        if scale > 0 {
            digits.insert(digits.len() - scale, '.');
        }
        f.pad_integral(coefficient >= 0, "", &digits)
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts().cmp(&other.parts())
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Decimal {}

impl Hash for Decimal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

serde_as_text!(Decimal, "a decimal as text");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_keeps_its_scale_and_every_digit() {
        let (nines, tiny) = ("9".repeat(38), format!("-0.{}1", "0".repeat(37)));
        let cases = [
            ("10.00", "10.00"),
            ("+007.", "7"),
            ("-.50", "-0.50"),
            ("-0.0", "0.0"),
            ("1.5E3", "1500"),
            ("1.50e-2", "0.0150"),
            ("0e999999", "0"),
            (&nines, &nines),
            (&tiny, &tiny),
        ];
        for (text, printed) in cases {
            assert_eq!(text.parse::<Decimal>().unwrap().to_string(), printed);
        }
        let kind = |text: &str| text.parse::<Decimal>().unwrap_err().kind();
        for bad in ["", "-", ".", "e1", "1e", "--1", "1.2.3", "1,5", " 1", "NaN", "inf", "١"] {
            assert_eq!(kind(bad), ErrorKind::Invalid, "{bad}");
        }
        for long in [&format!("{nines}.0"), &"9".repeat(99), "1e38", "1e-39", "1e-2147483648"] {
            assert_eq!(kind(long), ErrorKind::Limit, "{long}");
        }
    }
}
