/* Puts the code that a sidecar never runs in one place. build.rs says why. The patterns match mangled names. */
SECTIONS {
  .text.seldom : {
    /* YAML and kubeconfigs, with the JSONPath and regular expressions of their login plugins. */
    *(.text.*saphyr* .text.*granit_parser* .text.*annotate_snippets* .text.*file_config*Deserialize* .text.*file_loader*)
    *(.text.*jsonpath* .text.*4pest* .text.*pest..* .text.*regex* .text.*aho_corasick* .text.*3std*7process*)
    /* Backtraces, and the sorting of long lists. */
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz_oxide*)
    *(.text.*4sort*quicksort* .text.*4sort*drift* .text.*4sort*small_sort* .text.*4sort*heapsort* .text.*4sort*pivot*)
    /* TLS beyond a usual client's. */
    *(.text.*mldsa* .text.*ripemd160* .text.*6client5tls12* .text.*client..tls12* .text.*6client3ech* .text.*6webpki3crl*)
    *edwards25519*(.text) *chacha*(.text) *sha1-*(.text)
    *(.text.*6rustls6server* .text.*rustls..server..*)
    /* The other commands. */
    *(.text.*clap_complete* .text.*help_template* .text.*clap_builder5error* .text.*tungstenite* .text.*portforward*)
    *(.text.*8certkeel6inject* .text.*certkeel..inject..*)
    *(.text.*8certkeel3cli6doctor* .text.*8certkeel3cli6status* .text.*8certkeel3cli6survey*)
    *(.text.*8certkeel3cli6rotate* .text.*8certkeel3cli6ensure* .text.*8certkeel3cli8discover*)
    *(.text.*8diagnose6checks* .text.*8diagnose5hooks* .text.*8diagnose6survey* .text.*8diagnose7summary*)
    *(.text.*8diagnose6advice* .text.*8diagnose8rotation* .text.*7cluster6lookup* .text.*7cluster7forward*)
    *(.text.*8certkeel3cli9uninstall* .text.*7cluster9uninstall*)
    /* The controller comes last, so that its pages hold little else. */
    *(.text.*8certkeel12certificates* .text.*certkeel..certificates..* .text.*7secrets9certified* .text.*3pki7profile*)
    *(.text.*8certkeel10controller* .text.*certkeel..controller..*)
  }
} INSERT AFTER .text;
