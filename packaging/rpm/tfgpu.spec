# packaging/build builds the programs first, and defines tfgpu_version and programs.
# The deb's files are listed in Cargo.toml, and a test keeps the two lists alike.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: tfgpu
Version: %{tfgpu_version}
Release: 1
Summary: Share NVIDIA GPUs among containers with one annotation
License: Apache-2.0

%description
A container asks for a share of a GPU's memory. tfgpu picks the GPU, hides
the others and holds TensorFlow, PyTorch and JAX to that share. It serves
Podman, Docker, CRI-O and containerd. Run "tfgpu install" to configure them.

%install
cd %{_sourcedir}
put() { install -D -m 644 "$@"; }
share=%{buildroot}/usr/share
units=%{buildroot}/usr/lib/systemd/system
install -D -t %{buildroot}/usr/bin %{programs}/tfgpu %{programs}/tfgpu-runtime
put -t %{buildroot}/etc/tfgpu packaging/config.toml
put packaging/systemd/tmpfiles.conf %{buildroot}/usr/lib/tmpfiles.d/tfgpu.conf
put -t $units packaging/systemd/tfgpu-*
mkdir $units/multi-user.target.wants
ln -s ../tfgpu-nodes.service ../tfgpu-selftest.service $units/multi-user.target.wants
put -t $share/containers/oci/hooks.d hooks/guard/tfgpu-guard.json
put -t $share/tfgpu/hooks.d hooks/podman/tfgpu.json
put -t $share/tfgpu packaging/grafana.json
put -t $share/doc/tfgpu README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md LICENSE
put -t $share/doc/tfgpu/docs docs/*
put -t $share/man/man1 %{programs}/generated/man/*
put %{programs}/generated/tfgpu.bash $share/bash-completion/completions/tfgpu
put %{programs}/generated/tfgpu.zsh $share/zsh/site-functions/_tfgpu
put -t $share/fish/vendor_completions.d %{programs}/generated/tfgpu.fish

%post
systemctl enable tfgpu-monitor.service || true
if [ -d /run/systemd/system ]; then
  systemd-tmpfiles --create tfgpu.conf || true
  systemctl daemon-reload || true
  systemctl restart tfgpu-monitor.service tfgpu-selftest.timer || true
  # An upgrade may have changed the capping library. After a first install, tfgpu install proves it.
  if [ "$1" -gt 1 ]; then timeout 5m tfgpu selftest --renew || true; fi
fi

%preun
if [ "$1" = 0 ]; then
  # This fails while containers depend on tfgpu, and the package then stays.
  tfgpu uninstall || exit
  systemctl disable tfgpu-metrics.timer tfgpu-report.timer || true
  if [ -d /run/systemd/system ]; then
    systemctl stop 'tfgpu-*.timer' 'tfgpu-*.service' || true
  fi
fi

%postun
if [ "$1" = 0 ]; then
  rm -rf /etc/tfgpu/wrapped
  if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
fi

%files
%dir /etc/tfgpu
%config(noreplace) /etc/tfgpu/config.toml
/usr/bin/tfgpu
/usr/bin/tfgpu-runtime
/usr/lib/systemd/system/tfgpu-*
/usr/lib/systemd/system/multi-user.target.wants/tfgpu-*
/usr/lib/tmpfiles.d/tfgpu.conf
/usr/share/bash-completion/completions/tfgpu
/usr/share/containers/oci/hooks.d/tfgpu-guard.json
/usr/share/doc/tfgpu
/usr/share/fish/vendor_completions.d/tfgpu.fish
/usr/share/man/man1/tfgpu*
/usr/share/tfgpu
/usr/share/zsh/site-functions/_tfgpu
