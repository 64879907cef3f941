//! Dates and times as ISO 8601 text, over their whole range: chrono ends at the year 262,142, and
//! files hold later values as sentinels.

use arrow::array::timezone::Tz;
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Offset, TimeZone};

const DAY_SECONDS: i64 = 86_400;

pub fn push_date(days: i64, out: &mut Vec<u8>) {
    // Counted in eras of 400 years that start on 1 March, which puts each leap day last.
    let days = days + 719_468;
    let (era, day_of_era) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let year_of_era =
        (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
    let month = (months_since_march + 2) % 12 + 1;
    let year = era * 400 + year_of_era + i64::from(month <= 2);
    if !(0..=9999).contains(&year) {
        out.push(if year < 0 { b'-' } else { b'+' });
    }
    push_padded(year.unsigned_abs(), 4, out);
    for part in [month, day] {
        out.push(b'-');
        push_padded(part.unsigned_abs(), 2, out);
    }
}

/// The fraction has 0, 3, 6 or 9 digits, as few as are exact.
pub fn push_time(value: i64, unit: TimeUnit, out: &mut Vec<u8>) {
    if value < 0 {
        out.push(b'-');
    }
    let (value, per_second) = (value.unsigned_abs(), per_second(unit).unsigned_abs());
    let seconds = value / per_second;
    push_padded(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        push_padded(part, 2, out);
    }
    let (mut fraction, mut digits) = (value % per_second, per_second.ilog10() as usize);
    if fraction > 0 {
        while fraction.is_multiple_of(1000) {
            (fraction, digits) = (fraction / 1000, digits - 3);
        }
        out.push(b'.');
        push_padded(fraction, digits, out);
    }
}

pub fn push_timestamp(value: i64, unit: TimeUnit, zone: Option<Tz>, out: &mut Vec<u8>) {
    let per_second = per_second(unit);
    let seconds = value.div_euclid(per_second);
    // Beyond chrono's range no zone has rules; the instant is shown in UTC.
    let offset = zone.map(|zone| {
        let instant = DateTime::from_timestamp(seconds, 0);
        instant.map_or(0, |at| {
            zone.offset_from_utc_datetime(&at.naive_utc())
                .fix()
                .local_minus_utc()
        })
    });
    let local = seconds + i64::from(offset.unwrap_or(0));
    push_date(local.div_euclid(DAY_SECONDS), out);
    out.push(b'T');
    push_time(
        local.rem_euclid(DAY_SECONDS) * per_second + value.rem_euclid(per_second),
        unit,
        out,
    );
    match offset {
        None => {}
        Some(0) => out.push(b'Z'),
        Some(offset) => {
            out.push(if offset < 0 { b'-' } else { b'+' });
            push_time(offset.abs().into(), TimeUnit::Second, out);
            if offset % 60 == 0 {
                out.truncate(out.len() - ":00".len());
            }
        }
    }
}

fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

fn push_padded(mut value: u64, width: usize, out: &mut Vec<u8>) {
    let mut digits = [b'0'; 20];
    let mut start = digits.len();
    while value > 0 {
        start -= 1;
        digits[start] += (value % 10) as u8;
        value /= 10;
    }
    out.extend_from_slice(&digits[start.min(digits.len() - width)..]);
}

#[cfg(test)]
mod tests {
    use chrono::SecondsFormat;

    use super::*;

    fn text(value: i64, unit: TimeUnit, zone: Option<&str>) -> String {
        let mut out = Vec::new();
        push_timestamp(
            value,
            unit,
            zone.map(|zone| zone.parse().unwrap()),
            &mut out,
        );
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn agrees_with_chrono_inside_its_range() {
        let near = (-200_000..200_000).map(|day| day * 86_400_000_000 + day * 1000);
        let far = (-8000..8000).map(|step| step * 999_999_999_999_937);
        for micros in near.chain(far) {
            let at = DateTime::from_timestamp_micros(micros).unwrap();
            let expected = at.to_rfc3339_opts(SecondsFormat::AutoSi, true);
            assert_eq!(text(micros, TimeUnit::Microsecond, Some("UTC")), expected);
        }
    }

    #[test]
    fn goes_on_beyond_it() {
        assert_eq!(
            text(i64::MAX, TimeUnit::Microsecond, None),
            "+294247-01-10T04:00:54.775807"
        );
        let seoul = Some("Asia/Seoul");
        assert_eq!(
            text(i64::MAX, TimeUnit::Second, seoul),
            "+292277026596-12-04T15:30:07Z"
        );
        assert_eq!(
            text(i64::MIN, TimeUnit::Second, None),
            "-292277022657-01-27T08:29:52"
        );
    }

    #[test]
    fn shows_the_zones_offset_at_that_instant() {
        let new_york = |seconds| text(seconds, TimeUnit::Second, Some("America/New_York"));
        assert_eq!(new_york(0), "1969-12-31T19:00:00-05:00");
        assert_eq!(new_york(182 * DAY_SECONDS), "1970-07-01T20:00:00-04:00");
        assert_eq!(
            new_york(-36_525 * DAY_SECONDS),
            "1869-12-30T19:03:58-04:56:02"
        );
    }
}
