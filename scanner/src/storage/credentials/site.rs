//! Where a store is.

use trawl_options::StoreOptions;
use trawl_resources::{Error, Result};
use url::Url;

use super::{aws, azure_account, google};
use crate::storage::bucket_name::{BucketName, Cloud};

#[derive(Clone)]
pub(in crate::storage) struct Site {
    /// `None` is AWS itself.
    pub endpoint: Option<Url>,
    pub region: String,
}

pub(in crate::storage) fn is_region(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    (1..=63).contains(&name.len()) && name.chars().all(allowed)
}

impl Site {
    pub async fn find(bucket: &BucketName, options: &StoreOptions) -> Result<Self> {
        let (endpoint, region) = match bucket.cloud {
            Cloud::S3 => aws::endpoint_and_region(options).await?,
            // The region that GCS takes in a signature by HMAC keys.
            Cloud::Gcs => (Some(google::endpoint(options)), "auto".to_owned()),
            Cloud::Azure => (
                Some(azure_account::endpoint(bucket, options)?),
                String::new(),
            ),
        };
        let what = format!("the {} endpoint", bucket.cloud.title());
        Ok(Self {
            endpoint: endpoint.map(|text| parse_url(&what, &text)).transpose()?,
            region,
        })
    }

    /// The endpoint without a final slash, and whether it names the bucket, as AWS's can if the name
    /// fits its certificate.
    pub fn address(&self, bucket: &str) -> (String, bool) {
        if let Some(url) = &self.endpoint {
            return (url.as_str().trim_end_matches('/').to_owned(), false);
        }
        let region = &self.region;
        let domain = match region.starts_with("cn-") {
            true => "amazonaws.com.cn",
            false => "amazonaws.com",
        };
        let in_label = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let host_style = format!("https://{bucket}.s3.{region}.{domain}");
        match bucket.len() <= 63 && bucket.chars().all(in_label) && Url::parse(&host_style).is_ok()
        {
            true => (host_style, true),
            false => (format!("https://s3.{region}.{domain}"), false),
        }
    }
}

/// `what` names it in the error, which does not quote it.
pub(super) fn parse_url(what: &str, text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        let has_user = !url.username().is_empty() || url.password().is_some();
        let has_tail = url.query().is_some() || url.fragment().is_some();
        let is_uri = url.as_str().len() <= 2048 && url.as_str().parse::<http::Uri>().is_ok();
        matches!(url.scheme(), "http" | "https") && is_uri && !has_user && !has_tail
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid(format!(
            "{what} must be an http:// or https:// URL with no user or query"
        ))
    })
}
