//! Function bundles: a function's archive, sealed under a key that comes from the private app key.

use crate::{
    Digest, Error, Function, Name, Protocol, Sink, Source,
    crypto::hash,
    policy::Policy,
    record::{Reader, read_frame},
    stream::{self, Tally},
};

struct Head {
    app: Digest,
    /// The hash of the public app key that it is sealed for.
    key: Digest,
    name: Name,
    zygote: Digest,
    function: Digest,
}

impl Head {
    fn parse(record: &[u8]) -> Option<Self> {
        Reader::parse(record, "wallet/bundle/2", 6, |reader| {
            let head = Self {
                app: reader.fixed("app")?,
                key: reader.fixed("key")?,
                name: Name::new(reader.text("name")?)?,
                zygote: reader.fixed("zygote")?,
                function: reader.fixed("function")?,
            };
            // It matters only through the hash of the head.
            reader.fixed::<32>("nonce").map(|_| head)
        })
    }
}

impl Protocol {
    /// Opens `bundle` into `archive`, which gets fewer bytes than the bundle has, if a release
    /// lets it run on the zygote with the measurement `zygote`. The function gets the rights and
    /// limits of the release with that `version` or, with 0, of the first that lists it.
    ///
    /// After an error, `archive` may hold unmeasured or secret bytes: wipe it, and run none of them.
    pub fn open_bundle(
        &self,
        zygote: &Digest,
        version: u64,
        bundle: &mut impl Source,
        archive: &mut impl Sink,
    ) -> Result<Function, Error> {
        let record = read_frame(bundle, Error::BundleMalformed)?;
        let head = Head::parse(&record).ok_or(Error::BundleMalformed)?;
        stream::plain_length(bundle.remaining()).ok_or(Error::BundleMalformed)?;

        let listed = |policy: &Policy, values| {
            let function = policy.function_named(&head.name, values)?;
            let fits = (function.zygote, function.measurement) == (head.zygote, head.function)
                && [0, policy.version].contains(&version)
                && hash(&[&policy.app_key]) == head.key;
            fits.then_some(function)
        };
        let find = |wanted: &dyn Fn(&Policy) -> bool| self.state.lock().release(&head.app, wanted);
        find(&|_| true).ok_or(Error::BundleUnknownApp)?;
        let release =
            find(&|policy| listed(policy, None).is_some()).ok_or(Error::BundleNotInPolicy)?;
        let digest = &release.policy.digest;
        let values = (self.state.lock().app(&head.app)).and_then(|app| app.values(digest));
        let function = listed(&release.policy, values).ok_or(Error::Internal)?;
        if function.zygote != *zygote {
            return Err(Error::BundleWrongZygote);
        }
        let key = release.derive(&hash(&[&record]), b"body")?;
        drop(release);

        let measurement =
            stream::open(&key, bundle, archive, Tally::new(&[]), Error::BundleDamaged)?;
        if measurement != function.measurement {
            return Err(Error::BundleWrongCode);
        }
        // The policy may have changed while the body was read.
        if !self.allows(&function) {
            return Err(Error::BundleNotInPolicy);
        }
        Ok(function)
    }
}
