//! Signature Version 4, for a form POST.

use k8s_openapi::jiff::Timestamp;
use ring::hmac;
use unmoor_core::model::text::sha256_hex;

pub const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Clone)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

pub struct Target<'a> {
    pub host: &'a str,
    pub path: &'a str,
    pub region: &'a str,
    pub service: &'a str,
}

/// Every header of the signed request.
pub fn headers(
    keys: &Keys,
    target: &Target<'_>,
    body: &str,
    now: Timestamp,
) -> Vec<(&'static str, String)> {
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let mut headers = vec![
        ("content-type", FORM.to_owned()),
        ("host", target.host.to_owned()),
        ("x-amz-date", time.clone()),
    ];
    headers.extend((keys.token.clone()).map(|token| ("x-amz-security-token", token)));
    let (names, lines): (Vec<_>, Vec<_>) = (headers.iter())
        .map(|(name, value)| (*name, format!("{name}:{value}\n")))
        .unzip();
    let (names, lines, path) = (names.join(";"), lines.concat(), target.path);
    let request = format!("POST\n{path}\n\n{lines}\n{names}\n{}", sha256_hex(body));

    let parts = [&time[..8], target.region, target.service, "aws4_request"];
    let scope = parts.join("/");
    let statement = format!(
        "AWS4-HMAC-SHA256\n{time}\n{scope}\n{}",
        sha256_hex(&request)
    );
    let chain = parts.into_iter().chain([statement.as_str()]);
    let signature = chain.fold(format!("AWS4{}", keys.secret).into_bytes(), |key, text| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
    });
    let (id, signature) = (&keys.id, hex::encode(signature));
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"
    );
    headers.push(("authorization", authorization));
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The case `post-x-www-form-urlencoded` of AWS's Signature Version 4 test suite.
    #[test]
    fn the_signature_matches_the_published_one() {
        let keys = Keys {
            id: "AKIDEXAMPLE".into(),
            secret: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into(),
            token: None,
        };
        let target = Target {
            host: "example.amazonaws.com",
            path: "/",
            region: "us-east-1",
            service: "service",
        };
        let time = "2015-08-30T12:36:00Z".parse().unwrap();
        assert_eq!(
            headers(&keys, &target, "Param1=value1", time)[3].1,
            "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, \
             SignedHeaders=content-type;host;x-amz-date, \
             Signature=ff11897932ad3f4e8b18135d722051e5ac45fc38421b1da7b9d196a0fe09473a"
        );
    }
}
