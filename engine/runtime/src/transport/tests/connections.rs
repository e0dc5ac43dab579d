//! Who can connect to whom, and what each end is told.

use std::net::UdpSocket;
use std::sync::Arc;

use rustls::client::ResolvesClientCert;
use tokio::sync::oneshot;

use super::*;

#[tokio::test]
async fn each_end_learns_the_others_role_and_name() {
    let cluster = Cluster::new();
    let mut ids = std::collections::HashSet::new();
    for serving in [Role::Ranger, Role::Relay] {
        let credential = cluster.named(serving, "head");
        let server = listen(&credential);
        for role in Role::ALL {
            let client = cluster.named(role, &format!("to-{serving}"));
            let [near, far] = call(&client, &server).await.map(Result::unwrap);
            assert_eq!((near.peer(), far.peer()), (credential.identity(), client.identity()));
            assert!(ids.insert(near.id()) && ids.insert(far.id()));
            assert_eq!(Some(near.remote()), server.local_addr());
            assert_eq!([near.local_ip(), far.local_ip()], [Some(ANY_PORT.ip()); 2]);
        }
    }
}

#[tokio::test]
async fn a_listener_dials_by_name_from_its_own_port() {
    let cluster = Cluster::new();
    let [relay, ranger] = [Role::Relay, Role::Ranger].map(|role| listen(&cluster.get(role)));
    let name = address(&ranger).replace("127.0.0.1", "localhost");
    let (near, far) = tokio::join!(relay.connect(&name), admit(&ranger));
    assert_eq!(near.unwrap().peer().role, Role::Ranger);
    assert_eq!(Some(far.unwrap().remote()), relay.local_addr());
}

#[tokio::test]
async fn a_dialer_refuses_another_clusters_server() {
    let server = listen(&Cluster::new().get(Role::Ranger));
    for end in call(&Cluster::new().get(Role::Admin), &server).await {
        assert!(matches!(end, Err(TransportError::OtherCluster(_))), "{end:?}");
    }
}

/// What the server makes of a dialer with its own TLS settings, and what that dialer is told.
async fn odd_call(credential: &Credential, tls: rustls::ClientConfig, server: &Endpoint) -> [TransportError; 2] {
    let target = server.local_addr().unwrap();
    let client = settings::bind(ANY_PORT, credential, None).unwrap();
    let dial =
        async { client.connect_with(settings::client(tls).unwrap(), target, "x").unwrap().await?.open_bi().await };
    let (near, far) = tokio::join!(soon(dial), admit(server));
    [TransportError::from_quic(near.unwrap_err(), target), far.unwrap_err()]
}

#[derive(Debug)]
struct NoCertificate;

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[rustls::SignatureScheme]) -> Option<Arc<rustls::sign::CertifiedKey>> {
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

#[tokio::test]
async fn a_server_refuses_a_dialer_with_a_foreign_credential_or_none_and_serves_on() {
    let cluster = Cluster::new();
    let (server, admin) = (listen(&cluster.get(Role::Ranger)), cluster.get(Role::Admin));
    let showing = |certificate| {
        let mut tls = tls::client(&admin, &Default::default()).unwrap();
        tls.client_auth_cert_resolver = certificate;
        odd_call(&admin, tls, &server)
    };
    let foreign = tls::client(&Cluster::new().get(Role::Admin), &Default::default()).unwrap().client_auth_cert_resolver;
    for end in showing(foreign).await {
        assert!(matches!(end, TransportError::OtherCluster(_)), "{end}");
    }
    for end in showing(Arc::new(NoCertificate)).await {
        assert!(end.to_string().contains("no certificates"), "{end}");
    }
    assert!(call(&admin, &server).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_certificate_without_its_key_is_refused() {
    let cluster = Cluster::new();
    let (server, viewer) = (listen(&cluster.get(Role::Ranger)), cluster.get(Role::Viewer));
    let key = rustls::crypto::ring::sign::any_supported_type(&viewer.for_tls().1).unwrap();
    let borrowed = rustls::sign::CertifiedKey::new(cluster.get(Role::Admin).for_tls().0, key);
    let mut tls = tls::client(&viewer, &Default::default()).unwrap();
    tls.client_auth_cert_resolver = Arc::new(rustls::sign::SingleCertAndKey::from(borrowed));
    let [_, far] = odd_call(&viewer, tls, &server).await;
    assert!(far.to_string().contains("BadSignature"), "{far}");
}

#[tokio::test]
async fn another_version_is_named_at_both_ends() {
    let cluster = Cluster::new();
    let patrol = cluster.get(Role::Patrol);
    for protocols in [vec![b"cairn/2".to_vec()], vec![]] {
        let mut tls = tls::client(&patrol, &Default::default()).unwrap();
        tls.alpn_protocols = protocols;
        for end in odd_call(&patrol, tls, &listen(&cluster.get(Role::Ranger))).await {
            assert!(matches!(end, TransportError::Version(_)), "{end}");
        }
    }
}

#[tokio::test]
async fn a_later_release_that_still_offers_this_version_gets_it() {
    let cluster = Cluster::new();
    let (patrol, server) = (cluster.get(Role::Patrol), listen(&cluster.get(Role::Ranger)));
    let mut tls = tls::client(&patrol, &Default::default()).unwrap();
    tls.alpn_protocols.insert(0, b"cairn/2".to_vec());
    let client = settings::bind(ANY_PORT, &patrol, None).unwrap();
    let dialling = client.connect_with(settings::client(tls).unwrap(), server.local_addr().unwrap(), "cairn").unwrap();
    let (near, far) = tokio::join!(soon(dialling), admit(&server));
    let agreed = near.unwrap().handshake_data().unwrap().downcast::<quinn::crypto::rustls::HandshakeData>().unwrap();
    assert_eq!((agreed.protocol.unwrap(), far.unwrap().peer().role), (b"cairn/1".to_vec(), Role::Patrol));
}

#[tokio::test]
async fn only_a_ranger_or_a_relay_can_pose_as_a_server() {
    let cluster = Cluster::new();
    let client = Endpoint::client(&cluster.get(Role::Patrol)).unwrap();
    for role in [Role::Patrol, Role::Viewer, Role::Admin] {
        let credential = cluster.get(role);
        assert_eq!(Endpoint::listen(ANY_PORT, &credential).unwrap_err(), TransportError::CannotServe(role));

        let config = settings::server(tls::server(&credential, &Default::default()).unwrap()).unwrap();
        let server = settings::bind(ANY_PORT, &credential, Some(config)).unwrap();
        let target = server.local_addr().unwrap();
        let text = target.to_string();
        let (near, _) = tokio::join!(client.connect(&text), soon(async { server.accept().await.unwrap().await }));
        assert_eq!(near.unwrap_err(), TransportError::NotServer(target));
    }
}

#[tokio::test]
async fn an_expired_credential_is_blamed_on_the_right_end() {
    use TransportError::{Expired, PeerExpired};
    let cluster = Cluster::new();
    let ends = call(&cluster.shifted(Role::Patrol, -5).0, &listen(&cluster.get(Role::Ranger))).await;
    assert!(matches!(ends, [Err(Expired(_)), Err(PeerExpired(_))]), "{ends:?}");
    let ends = call(&cluster.get(Role::Patrol), &listen(&cluster.shifted(Role::Ranger, -5).0)).await;
    assert!(matches!(ends, [Err(PeerExpired(_)), Err(Expired(_))]), "{ends:?}");
}

#[tokio::test]
async fn silence_is_reported_with_the_address_and_the_protocol() {
    let mute = UdpSocket::bind(ANY_PORT).unwrap();
    let target = mute.local_addr().unwrap().to_string();
    let client = Endpoint::client(&Cluster::new().get(Role::Viewer)).unwrap();
    let error = soon(client.connect(&target)).await.unwrap_err();
    assert!(error.to_string().contains("UDP"));
    assert_eq!(error, TransportError::NoAnswer(target));
}

#[tokio::test]
async fn a_server_that_has_answered_is_waited_for_longer_than_a_silent_one() {
    let cluster = Cluster::new();
    let (server, client) = (listen(&cluster.get(Role::Ranger)), Endpoint::client(&cluster.get(Role::Patrol)).unwrap());
    let busy = async {
        // Its first poll starts the handshake, and only the next lets the dialer in.
        let mut finish = Box::pin(soon(server.accept()).await.unwrap().finish());
        tokio::select! {
            biased;
            _ = &mut finish => panic!("the handshake was over at once"),
            () = async {} => tokio::time::sleep(settings::CONNECT_TIMEOUT + Duration::from_millis(500)).await,
        }
        finish.await
    };
    let address = address(&server);
    let (near, far) = tokio::join!(soon(client.connect(&address)), busy);
    assert_eq!((near.unwrap().peer().role, far.unwrap().peer().role), (Role::Ranger, Role::Patrol));
}

#[tokio::test]
async fn the_reason_for_closing_reaches_both_ends_as_plain_text() {
    let [near, far] = link(Role::Patrol).await;
    far.close(&format!("a\x1b{}", "é".repeat(1000)));
    let reason = format!("a\\u{{1b}}{}", "é".repeat(499));
    assert_eq!(soon(near.closed()).await, TransportError::PeerClosed(reason.clone()));
    assert_eq!(near.open().await.unwrap_err(), TransportError::PeerClosed(reason.clone()));
    assert_eq!(far.accept().await.unwrap_err(), TransportError::Closed(reason));
}

#[tokio::test]
async fn closing_an_endpoint_tells_its_peers_and_ends_its_work() {
    let cluster = Cluster::new();
    let server = listen(&cluster.get(Role::Ranger));
    let [near, _far] = call(&cluster.get(Role::Patrol), &server).await.map(Result::unwrap);
    server.close().await;
    assert_eq!(soon(near.closed()).await, TransportError::PeerClosed("shutting down".into()));
    assert!(server.accept().await.is_none());
    assert!(matches!(server.connect(&address(&server)).await, Err(TransportError::Closed(_))));
}

#[tokio::test]
async fn a_relay_may_open_many_streams_and_the_others_few() {
    for (role, most) in [(Role::Patrol, MAX_STREAMS), (Role::Admin, MAX_STREAMS), (Role::Relay, MAX_RELAY_STREAMS)] {
        let [near, _far] = link(role).await;
        let mut streams = Vec::new();
        while let Ok(stream) = tokio::time::timeout(Duration::from_millis(20), near.open()).await {
            streams.push(stream.unwrap());
        }
        assert_eq!(streams.len(), most as usize);
    }
}

#[tokio::test]
async fn a_restarted_server_resets_its_old_connections_at_their_next_packet() {
    let cluster = Cluster::new();
    let ranger = cluster.get(Role::Ranger);
    let ((tell, told), (kill, killed)) = (oneshot::channel(), oneshot::channel());
    let credential = ranger.clone();
    let first_life = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let held = runtime.block_on(async {
            let server = listen(&credential);
            tell.send(server.local_addr().unwrap()).unwrap();
            (admit(&server).await.unwrap(), killed.await, server)
        });
        // With its runtime gone first, it says no goodbye, as after SIGKILL.
        drop((runtime, held));
    });
    let port = told.await.unwrap();
    let near = Endpoint::client(&cluster.get(Role::Patrol)).unwrap().connect(&port.to_string()).await.unwrap();
    kill.send(()).unwrap();
    first_life.join().unwrap();

    let _second_life = Endpoint::listen(port, &ranger).unwrap();
    assert_eq!(soon(near.closed()).await, TransportError::Reset);
}
