//! A server's word on when to try again.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::http::Method;
use ureq::http::header::RETRY_AFTER;

use super::{Client, MAX_REPLY_BYTES, Reply};

impl Client {
    /// Posts `body` to the URL itself. With the answer comes the wait that its `Retry-After` asks for.
    pub(crate) fn post_paced(
        &self,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<(Reply, Option<Duration>), String> {
        let response = self.agent.run(self.request(Method::POST, "", &[], headers, body)?);
        let asked = response.as_ref().ok().and_then(|response| response.headers().get(RETRY_AFTER)?.to_str().ok());
        let wait = asked.and_then(|asked| wait(asked, Timestamp::now()));
        Ok((self.reply(response, MAX_REPLY_BYTES)?, wait))
    }
}

/// The header holds seconds or a date. Some chat services send a fraction.
fn wait(asked: &str, now: Timestamp) -> Option<Duration> {
    match asked.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => DateTimeParser::new().parse_timestamp(asked).ok()?.duration_since(now).try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date_to_come() {
        let millis = |asked| wait(asked, "2015-10-21T07:28:00Z".parse().unwrap()).map(|wait| wait.as_millis());
        assert_eq!(["120", "0.5", "Wed, 21 Oct 2015 07:28:30 GMT"].map(millis), [120_000, 500, 30_000].map(Some));
        assert_eq!(["-1", "NaN", "1e99", "soon", "", "Wed, 21 Oct 2015 07:27:00 GMT"].map(millis), [None; 6]);
    }
}
