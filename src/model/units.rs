//! Sizes, exact ratios, durations and booleans, read as people type them.

use crate::error::Error;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::iter::Sum;
use std::ops;
use std::time::Duration;
use strum::VariantArray;

pub type Parsed<T> = Result<T, Invalid>;

/// Why a value cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    /// The second half of a sentence whose first half names the setting and its value.
    pub why: String,
    pub remedy: String,
}

impl Invalid {
    pub fn new(why: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            remedy: remedy.into(),
        }
    }

    /// `setting` is the first half of the sentence.
    pub fn into_error(self, setting: &str) -> Error {
        Error::request(format!("{setting} {}", self.why)).with_remedy(self.remedy)
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.why, self.remedy)
    }
}

impl std::error::Error for Invalid {}

/// An amount of memory. Arithmetic saturates, because some of the numbers are untrusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const ZERO: Self = Self(0);

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn whole_mib(self) -> u64 {
        self.0 >> 20
    }

    pub const fn floor_mib(self) -> Self {
        Self::mib(self.whole_mib())
    }

    /// As a request would spell it, with no more than a part of a MiB rounded away.
    pub fn in_full(self) -> String {
        match self.whole_mib() {
            mib if mib.is_multiple_of(512) => self.to_string(),
            mib => format!("{mib}MiB"),
        }
    }

    /// Rounded down.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the cast saturates"
    )]
    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    /// This amount as a part of `whole`.
    pub fn over(self, whole: Self) -> f64 {
        self.0 as f64 / whole.0.max(1) as f64
    }

    pub fn parse(text: &str) -> Parsed<Self> {
        let text = text.trim();
        let unit = text.trim_start_matches(|c: char| matches!(c, '0'..='9' | '.' | ','));
        let number = &text[..text.len() - unit.len()];
        let unit = unit.trim();

        let value = Ratio::decimal(number).ok_or_else(not_a_size)?;
        if unit.is_empty() && !value.is_zero() {
            return Err(Invalid::new(
                "has no unit",
                format!("write {number}GiB or {number}MiB"),
            ));
        }
        let one = Self::unit(unit).ok_or_else(not_a_size)?;
        // The comma in 1,024 may separate thousands or decimals.
        if let Some((whole, part)) = number.split_once(',')
            && part.len() == 3
            && whole.bytes().any(|digit| digit != b'0')
        {
            return Err(Invalid::new(
                "is ambiguous",
                format!("write {whole}{part}{unit} or {whole}.{part}{unit}"),
            ));
        }
        Ok(value.of(one))
    }

    /// Every unit is binary, as in `nvidia-smi` and the engines' memory flags.
    fn unit(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "" | "b" => Some(Self(1)),
            "k" | "kb" | "ki" | "kib" => Some(Self(1 << 10)),
            "m" | "mb" | "mi" | "mib" => Some(Self(1 << 20)),
            "g" | "gb" | "gi" | "gib" => Some(Self(1 << 30)),
            "t" | "tb" | "ti" | "tib" => Some(Self(1 << 40)),
            _ => None,
        }
    }
}

fn not_a_size() -> Invalid {
    Invalid::new("is not a size", "write it like 8GiB or 512MiB")
}

/// Rounds down, so that a size which a message offers really fits.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tenths = (u128::from(self.0) * 10) >> 30;
        f.pad(&match (tenths / 10, tenths % 10) {
            (0, _) => format!("{}MiB", self.whole_mib()),
            (gib, 0) => format!("{gib}GiB"),
            (gib, tenth) => format!("{gib}.{tenth}GiB"),
        })
    }
}

impl ops::Add for Bytes {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::SubAssign for Bytes {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl ops::Sub for Bytes {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::ZERO, ops::Add::add)
    }
}

/// An exact, non-negative ratio, so that three thirds or ten tenths fill a GPU and no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ratio {
    numerator: u64,
    denominator: u64,
}

impl Ratio {
    /// Further decimal places are worth less than one byte of any GPU.
    const MAX_PLACES: usize = 16;

    /// In lowest terms, so that equal ratios compare equal.
    fn new(numerator: u128, denominator: u128) -> Option<Self> {
        if denominator == 0 {
            return None;
        }
        let divisor = greatest_common_divisor(numerator, denominator);
        Some(Self {
            numerator: (numerator / divisor).try_into().ok()?,
            denominator: (denominator / divisor).try_into().ok()?,
        })
    }

    fn decimal(text: &str) -> Option<Self> {
        let (whole, part) = text.split_once(['.', ',']).unwrap_or((text, ""));
        let mut digits = whole.bytes().chain(part.bytes());
        if !digits.all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let part = part.get(..Self::MAX_PLACES).unwrap_or(part);
        let numerator = format!("{whole}{part}").parse().ok()?;
        Self::new(numerator, 10u128.pow(part.len().try_into().ok()?))
    }

    /// Reads `0.25`, `.25`, `0,25`, `25%` or `1/4`.
    pub fn parse(text: &str) -> Option<Self> {
        let (top, bottom) = match text.trim().strip_suffix('%') {
            Some(percent) => (percent, "100"),
            None => text.split_once('/').unwrap_or((text, "1")),
        };
        let top = Self::decimal(top.trim())?;
        let bottom = Self::decimal(bottom.trim())?;
        Self::new(
            u128::from(top.numerator) * u128::from(bottom.denominator),
            u128::from(top.denominator) * u128::from(bottom.numerator),
        )
    }

    /// This much of `whole`, rounded down.
    pub fn of(self, whole: Bytes) -> Bytes {
        let exact = u128::from(whole.0) * u128::from(self.numerator) / u128::from(self.denominator);
        Bytes(exact.try_into().unwrap_or(u64::MAX))
    }

    pub fn is_zero(self) -> bool {
        self.numerator == 0
    }

    pub fn cmp_one(self) -> std::cmp::Ordering {
        self.numerator.cmp(&self.denominator)
    }

    pub fn to_f64(self) -> f64 {
        self.numerator as f64 / self.denominator as f64
    }
}

fn greatest_common_divisor(a: u128, b: u128) -> u128 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

pub const DAY: Duration = Duration::from_secs(86_400);

pub fn duration(text: &str) -> Parsed<Duration> {
    duration_within(text, 365)
}

/// For a duration on the command line. What is stored, such as the config file, reads 2M as minutes.
pub fn typed_duration(text: &str) -> Parsed<Duration> {
    check_unambiguous(text)?;
    duration(text)
}

pub fn typed_duration_or_zero(text: &str) -> Parsed<Duration> {
    check_unambiguous(text)?;
    duration_or_zero(text)
}

/// Some programs read 2M as months, and others as minutes.
pub fn check_unambiguous(text: &str) -> Parsed<()> {
    let mut words = text.split(|c: char| !c.is_ascii_alphabetic());
    if words.any(|unit| unit == "M") {
        return Err(Invalid::new(
            "is ambiguous",
            "write min for minutes, or months for months",
        ));
    }
    Ok(())
}

/// For a period of history, which can be years.
pub fn long_duration(text: &str) -> Parsed<Duration> {
    duration_within(text, 36_525)
}

fn duration_within(text: &str, most_days: u32) -> Parsed<Duration> {
    // The text is put in lower case, so that 2M is minutes and not months.
    let parsed = humantime::parse_duration(&text.trim().to_ascii_lowercase())
        .map_err(|_| Invalid::new("is not a duration", "write it like 30s, 2m or 1h 30m"))?;
    if parsed.is_zero() || parsed > DAY * most_days {
        return Err(Invalid::new(
            "is out of range",
            format!("it must be above zero and at most {most_days} days"),
        ));
    }
    Ok(parsed)
}

pub fn duration_or_zero(text: &str) -> Parsed<Duration> {
    match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
        Ok(Duration::ZERO) => Ok(Duration::ZERO),
        _ => duration(text),
    }
}

/// How long a job may wait for room.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    For(Duration),
    Forever,
}

impl Wait {
    pub fn parse(text: &str) -> Parsed<Self> {
        if text.trim().eq_ignore_ascii_case("forever") {
            return Ok(Self::Forever);
        }
        match typed_duration(text) {
            Ok(limit) => Ok(Self::For(limit)),
            Err(Invalid { why, remedy }) => Err(Invalid::new(why, remedy + ", or forever")),
        }
    }

    pub fn limit(self) -> Option<Duration> {
        match self {
            Self::For(limit) => Some(limit),
            Self::Forever => None,
        }
    }

    /// No host stays up for a century.
    pub fn longest(self) -> Duration {
        self.limit().unwrap_or(DAY * 36_500)
    }
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(Invalid::new("is not yes or no", "write true or false")),
    }
}

/// One of an enum's values, by its name in any letter case.
pub fn choice<T: VariantArray + Copy + Into<&'static str>>(text: &str) -> Parsed<T> {
    let name = |value: &T| -> &str { (*value).into() };
    let mut values = T::VARIANTS.iter();
    if let Some(value) = values.find(|value| name(value).eq_ignore_ascii_case(text.trim())) {
        return Ok(*value);
    }
    let names = crate::text::join(T::VARIANTS.iter().map(name), " or ");
    Err(Invalid::new("is not a choice", format!("write {names}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_unit_is_repeated_in_a_refusal() {
        assert_eq!(
            Bytes::parse("1,024\nMiB"),
            Err(Invalid::new("is ambiguous", "write 1024MiB or 1.024MiB"))
        );
        assert!(
            Bytes::parse("1,024x\ny")
                .unwrap_err()
                .why
                .starts_with("is not a size")
        );
    }

    #[test]
    fn sizes_are_binary_in_every_spelling() {
        for text in [
            "8GiB",
            "8Gi",
            "8G",
            "8 gb",
            "8192MiB",
            "8192m",
            " 8.0 GIB ",
            "8,0g",
            "8589934592B",
        ] {
            assert_eq!(Bytes::parse(text), Ok(Bytes::mib(8192)), "{text}");
        }
        assert_eq!(Bytes::parse("1.5g"), Ok(Bytes::mib(1536)));
        assert_eq!(Bytes::parse("0,125g"), Ok(Bytes::mib(128)));
        assert_eq!(Bytes::parse("0"), Ok(Bytes::ZERO));
    }

    #[test]
    fn doubtful_sizes_are_refused() {
        assert_eq!(
            Bytes::parse("8").unwrap_err().to_string(),
            "has no unit: write 8GiB or 8MiB"
        );
        assert_eq!(
            Bytes::parse("1,024MiB").unwrap_err().to_string(),
            "is ambiguous: write 1024MiB or 1.024MiB"
        );
        for text in [
            "",
            "GiB",
            "-1G",
            "1.2.3G",
            "8 gigs",
            "1e3M",
            ".G",
            "99999999999999999999999G",
        ] {
            assert!(Bytes::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_shown_rounded_down() {
        let shown = [0, 1023, 1024, 20_377].map(|mib| Bytes::mib(mib).to_string());
        assert_eq!(shown, ["0MiB", "1023MiB", "1GiB", "19.8GiB"]);
    }

    #[test]
    fn ratios_are_exact() {
        for text in [
            "0.25",
            ".25",
            "0,25",
            "25%",
            "25 %",
            "1/4",
            "2 / 8",
            "0.25000000000000000000000",
        ] {
            assert_eq!(Ratio::parse(text), Ratio::new(1, 4), "{text}");
        }
        for text in ["", "1/0", "nan", "inf", "-0.5", "1/2/3", "%", "0x1"] {
            assert_eq!(Ratio::parse(text), None, "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(duration("2M"), Ok(Duration::from_secs(120)));
        assert_eq!(duration("1h 30 min"), Ok(Duration::from_secs(5400)));
        assert!(
            ["30", "0s", "9999years"]
                .iter()
                .all(|text| duration(text).is_err())
        );
    }
}
