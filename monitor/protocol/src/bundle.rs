//! Function bundles: a function's archive, sealed under a key that comes from the private app key.

use crate::{
    Digest, Error, Function, Name, Protocol, Sink, Source,
    crypto::hash,
    record::{Reader, read_frame},
    stream::{self, Tally},
};

struct Head {
    app: Digest,
    name: Name,
    zygote: Digest,
    function: Digest,
}

impl Head {
    fn parse(record: &[u8]) -> Option<Self> {
        Reader::parse(record, "wallet/bundle/1", 5, |reader| {
            let head = Self {
                app: reader.fixed("app")?,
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
    /// Opens `bundle` into `archive`, which gets fewer bytes than the bundle has, if the policy
    /// lets it run on the zygote with the measurement `zygote`.
    ///
    /// After an error, `archive` may hold unmeasured or secret bytes: wipe it, and run none of them.
    pub fn open_bundle(
        &self,
        zygote: &Digest,
        bundle: &mut impl Source,
        archive: &mut impl Sink,
    ) -> Result<Function, Error> {
        let record = read_frame(bundle, Error::BundleMalformed)?;
        let head = Head::parse(&record).ok_or(Error::BundleMalformed)?;
        let length = stream::plain_length(bundle.remaining()).ok_or(Error::BundleMalformed)?;

        let app = self
            .state
            .lock()
            .app(&head.app)
            .map_err(|_| Error::BundleUnknownApp)?;
        let function = app
            .policy
            .function_named(&head.name)
            .filter(|listed| (listed.zygote, listed.measurement) == (head.zygote, head.function))
            .ok_or(Error::BundleNotInPolicy)?;
        if function.zygote != *zygote {
            return Err(Error::BundleWrongZygote);
        }
        let key = app.body_key(&hash(&[&record]))?;
        drop(app);

        let measurement = stream::open(
            &key,
            length,
            bundle,
            archive,
            Tally::new(&[]),
            Error::BundleDamaged,
        )?;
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
