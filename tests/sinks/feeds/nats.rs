//! The `nats` sink, against a real `nats-server`.

use std::path::PathBuf;

use async_nats::ConnectOptions;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{COUNTING, ODD, REPLAYING, Rig, SECRET};
use crate::harness::{Process, until};
use crate::servers::{free_port, program};

/// A server, and a client that manages its stream `CAIRN`.
struct Nats {
    process: Process,
    address: String,
    client: async_nats::Client,
    runtime: tokio::runtime::Runtime,
}

impl Nats {
    /// With no more than `config`, its only listener is the one for clients.
    fn at(rig: &Rig, address: &str, config: &str, login: ConnectOptions) -> Nats {
        let config = format!("listen: \"{address}\"\njetstream {{ store_dir: \"nats\" }}\n{config}\n");
        let mut command =
            rig.cluster.command(program("nats-server").unwrap(), &["-c", rig.cluster.write("nats.conf", &config)]);
        let process = Process::start(&mut command);
        let address = process.logs("Listening for client connections on ");
        process.logs("Server is ready");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(login.connect(&address)).unwrap();
        Nats { process, address, client, runtime }
    }

    fn start(rig: &Rig, config: &str, login: ConnectOptions) -> Nats {
        Nats::at(rig, &format!("127.0.0.1:{}", free_port()), config, login)
    }

    fn url(&self) -> String {
        format!("url = 'nats://{}'\n", self.address)
    }

    fn ask(&self, what: &str, request: Value) -> Value {
        let reply = self.client.request(format!("$JS.API.STREAM.{what}.CAIRN"), request.to_string().into());
        let reply: Value = serde_json::from_slice(&self.runtime.block_on(reply).unwrap().payload).unwrap();
        assert!(reply["error"].is_null(), "{reply}");
        reply
    }

    /// `what` is `CREATE` or `UPDATE`.
    fn stream(&self, what: &str, mut config: Value) {
        config["name"] = json!("CAIRN");
        config["subjects"] = json!(["cairn.*.*"]);
        self.ask(what, config);
    }

    /// Waits for `count` messages, and gives the subject and record of each that the stream has.
    #[track_caller]
    fn stored(&self, count: usize) -> (Vec<String>, Vec<Value>) {
        let total = until(&format!("the stream has {count} messages"), || {
            self.ask("INFO", json!({}))["state"]["messages"].as_u64().filter(|&total| total >= count as u64)
        });
        let read = |seq| {
            let message = &self.ask("MSG.GET", json!({ "seq": seq }))["message"];
            let body = BASE64_STANDARD.decode(message["data"].as_str().unwrap()).unwrap();
            (message["subject"].as_str().unwrap().to_owned(), serde_json::from_slice::<Value>(&body).unwrap())
        };
        (1..=total).map(read).unzip()
    }

    /// The stream must get all that the file has, once each. A refusal may change the order.
    #[track_caller]
    fn catches_up(&self, rig: &Rig) {
        let kept = rig.more_kept();
        let mut stored = self.stored(kept.len() + 10).1;
        stored.sort_by_key(|record| record["seq"].as_u64());
        assert_eq!(stored[..kept.len()], kept);
    }
}

#[test]
fn odd_names_stay_one_token_and_equal_records_both_arrive_and_large_ones_are_counted() {
    if program("nats-server").is_none() {
        return;
    }
    let rig = Rig::start();
    let nats = Nats::start(&rig, "max_payload: 4096", ConnectOptions::new());
    nats.stream("CREATE", json!({ "max_msg_size": 2048 }));
    let record = |host: &str, name: &str| json!({ "time": 1_700_000_000, "host": host, "name": name, "n": u64::MAX });
    let large = [3000, 5000].map(|size| record("large", &"x".repeat(size)));
    // More equal records than wait for their answers at one time.
    rig.input(large.into_iter().chain(ODD.map(|odd| record(odd, odd))).chain(vec![record("n1", ""); 600]));
    rig.deploy(REPLAYING, "nats", &[("out", &nats.url())]);
    rig.counts("out", "`max_payload` is 4096 bytes", 1);
    rig.counts("out", "message size exceeds maximum allowed", 1);
    let (subjects, records) = nats.stored(605);
    assert_eq!(records, until("the file has them", || Some(rig.kept()).filter(|kept| kept.len() == 607))[2..]);
    assert_eq!(records[..5].iter().map(|record| &record["name"]).collect::<Vec<_>>(), ODD);
    let tokens = ["run%20%22b%22%2Cc%3D1", "x%0Ay", "d%5C", "a%2Eb%20%2A%3E", "gr%C3%B6%C3%9Fe", "n1"];
    assert_eq!(subjects[..6], tokens.map(|host| format!("cairn.s.{host}")));
    assert!(!rig.relay.log().contains("async_nats") && !rig.relay.log().contains("connected successfully"));
}

#[test]
fn every_record_arrives_once_after_a_missing_stream_a_full_one_a_hang_and_a_restart() {
    if program("nats-server").is_none() {
        return;
    }
    let rig = Rig::start();
    let mut nats = Nats::start(&rig, "", ConnectOptions::new());
    rig.deploy(COUNTING, "nats", &[("out", &(nats.url() + "timeout = '1s'"))]);
    rig.fails("out", "`cairn.s.cn1`; make one with: nats stream add CAIRN --subjects 'cairn.*.*'");
    nats.stream("CREATE", json!({ "max_msgs": 5, "discard": "new" }));
    rig.fails("out", "maximum messages exceeded");
    nats.stream("UPDATE", json!({ "discard": "new" }));
    nats.catches_up(&rig);

    // What was sent to the frozen server is stored when it wakes, and is also sent again.
    nats.process.signal(Signal::STOP);
    rig.relay.logs("no acknowledgement came within 1s");
    rig.more_kept();
    nats.process.signal(Signal::CONT);
    nats.catches_up(&rig);

    nats.process.signal(Signal::INT);
    nats.process.wait();
    rig.fails("out", "refused");
    rig.more_kept();
    Nats::at(&rig, &nats.address, "", ConnectOptions::new()).catches_up(&rig);
}

/// Starts a server that wants a login. The sink `good` must get in, and each of `bad` must fail with its words.
fn assert_only_good_gets_in(rig: &Rig, config: &str, login: ConnectOptions, good: &str, bad: &[(&str, &str)]) -> Nats {
    let nats = Nats::start(rig, config, login);
    nats.stream("CREATE", json!({}));
    let named = bad.iter().enumerate().map(|(n, (keys, _))| (format!("bad{n}"), *keys)).chain([("good".into(), good)]);
    let sinks: Vec<_> = named.map(|(name, keys)| (name, nats.url() + keys)).collect();
    rig.deploy(COUNTING, "nats", &sinks.iter().map(|(name, keys)| (&**name, &**keys)).collect::<Vec<_>>());
    for (n, (_, words)) in bad.iter().enumerate() {
        rig.fails(&format!("bad{n}"), words);
    }
    nats.catches_up(rig);
    rig.assert_hidden(SECRET);
    nats
}

#[test]
fn tls_is_checked_both_ways_and_a_password_must_be_right() {
    if program("nats-server").is_none() {
        return;
    }
    let rig = Rig::start();
    rig.make_certificates();
    rig.cluster.write("wrong", &format!("not-{SECRET}"));
    let config = format!(
        "tls {{ cert_file: server.pem, key_file: server.key, ca_file: ca.pem, verify: true, timeout: 30 }}\n\
         authorization {{ timeout: 30, users: [{{ user: u, password: \"{SECRET}\", permissions: {{ publish: {{ deny: \"no.>\" }} }} }}] }}"
    );
    let file = |name| -> PathBuf { rig.cluster.dir().join(name) };
    let login = ConnectOptions::with_user_and_password("u".into(), SECRET.into())
        .add_root_certificates(file("ca.pem"))
        .add_client_certificate(file("client.pem"), file("client.key"));
    let good = "ca_file = 'ca.pem'\ncert_file = 'client.pem'\nkey_file = 'client.key'\nuser = 'u'\npassword = { file = 'secret' }";
    let bad = [
        (&*good.replace("ca.pem", "other/ca.pem"), "invalid peer certificate"),
        (&good.replace("'secret'", "'wrong'"), "check the credentials"),
        (&good.replace("cert_file = 'client.pem'\nkey_file = 'client.key'", ""), "cannot connect"),
        (&format!("{good}\nsubject = 'no.{{host}}'"), "Permissions Violation"),
    ];
    assert_only_good_gets_in(&rig, &config, login, good, &bad);
}

#[test]
fn a_token_must_be_right_and_is_not_sent_in_clear_when_tls_is_asked_for() {
    if program("nats-server").is_none() {
        return;
    }
    let rig = Rig::start();
    rig.make_certificates();
    let (config, good) =
        (format!("authorization {{ timeout: 30, token: \"{SECRET}\" }}"), "token = { env = 'CAIRN_SECRET_A' }");
    let bad = [
        ("", "check the credentials"),
        ("token = { env = 'CAIRN_SECRET_B' }", "CAIRN_SECRET_B is not set"),
        (&format!("{good}\nca_file = 'ca.pem'"), "cannot connect"),
    ];
    assert_only_good_gets_in(&rig, &config, ConnectOptions::with_token(SECRET.into()), good, &bad);
}

#[test]
fn an_nkey_must_be_known() {
    if program("nats-server").is_none() {
        return;
    }
    let (rig, user) = (Rig::start(), KeyPair::new_from_raw(nkeys::KeyPairType::User, [1; 32]).unwrap());
    let seed = user.seed().unwrap();
    rig.cluster.write("user.nk", &format!("{seed}\n{}\n", user.public_key()));
    rig.cluster.write("other.nk", &KeyPair::new_from_raw(nkeys::KeyPairType::User, [2; 32]).unwrap().seed().unwrap());
    let config = format!("authorization {{ timeout: 30, users: [{{ nkey: {} }}] }}", user.public_key());
    let bad =
        [("nkey = { file = 'other.nk' }", "check the credentials"), ("nkey = { file = 'secret' }", "no user's seed")];
    assert_only_good_gets_in(
        &rig,
        &config,
        ConnectOptions::with_nkey(seed.clone()),
        "nkey = { file = 'user.nk' }",
        &bad,
    );
    rig.assert_hidden(&seed);
}

/// The claims of `issuer` about `subject`, as `nsc` writes them.
fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let claims = json!({ "iat": 1_700_000_000, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_creds_file_logs_in_to_an_operators_server() {
    use nkeys::KeyPairType::{Account, Operator, User};
    if program("nats-server").is_none() {
        return;
    }
    let rig = Rig::start();
    let keys = [(Operator, 1), (Account, 2), (Account, 3), (User, 4)];
    let [operator, system, account, user] = keys.map(|(kind, n)| KeyPair::new_from_raw(kind, [n; 32]).unwrap());
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1 });
    let config = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{\n{}: {:?}\n{}: {:?}\n}}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        system.public_key(),
        jwt(&operator, &system, json!({ "type": "account" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
    );
    let (token, seed) =
        (jwt(&account, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 })), user.seed().unwrap());
    let creds = format!(
        "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
    );
    rig.cluster.write("user.creds", &creds);
    let bad = [("", "check the credentials"), ("creds = { file = 'secret' }", "does not hold a user's JWT")];
    let login = ConnectOptions::with_credentials(&creds).unwrap();
    assert_only_good_gets_in(&rig, &config, login, "creds = { file = 'user.creds' }", &bad);
    rig.assert_hidden(&seed);
}
