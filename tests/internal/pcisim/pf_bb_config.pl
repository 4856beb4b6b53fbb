#!/usr/bin/perl
# A stand-in for Intel's pf_bb_config that fails where version 25.01 does, and in its words.
# It needs only perl-base. Its logs are beside it and its socket is in its working directory,
# where the real one has /var/log and /tmp.
use strict;
use warnings;
use IO::Handle;
use IO::Socket::UNIX;

my $sysfs = $ENV{HOLDFAST_SYSFS};
my ($card, %option) = @ARGV;
my ($config, $pci, $token) = @option{qw(-c -p -v)};
my $logs = ($0 =~ s{/[^/]*$}{}r) . "/pf_bb_cfg_$pci";
my ($log, $answer) = (\*STDOUT);

sub slurp { open(my $file, '<', $_[0]) or return; local $/; return scalar <$file> }
sub tell_machine { open(my $file, '>', "$sysfs/called/$_[0]") or die $!; return syswrite $file, "$_[1]\n" }
sub note { my ($file, $text) = @_; print $file scalar(gmtime) . ":$text\n"; $file->flush }

# The cause comes first, and the last line says nothing.
sub fail {
	note($log, "ERR:$_") for @_, "$card PF [$pci] configuration failed!";
	print "ERR: Device configuration failed!\n", $token ? "Log file = $logs.log\n" : '';
	exit 255;
}

my $opened = tell_machine('pf_bb_config', "@ARGV");
print "== pf_bb_config Version stand-in ==\n";
my %ids = (ACC100 => '0d5c', ACC200 => '57c0', VRB1 => '57c0', VRB2 => '57c2', FPGA_5GNR => '0d8f');
delete @ids{split ' ', slurp("$sysfs/called/lacking")};
if (!$ids{$card}) {
	print "ERR: Device '$card' is not supported\n";
	exit 0;
}
if ((slurp("$sysfs/bus/pci/devices/$pci/device") // '') ne "0x$ids{$card}\n") {
	print "ERR: No devices found!!\n";
	exit 255;
}
if ($token) {
	undef $log;
	open($log, '>>', "$logs.log") && open($answer, '>>', "${logs}_response.log") or die $!;
	fail("Failed to get device $pci") if !$opened;
}

# The one file that passes here and not with the real program: a stored sample names it, and can never change.
$config = '/dev/null' if $config eq '/proc/version';
my ($section, %setting) = ('');
for (split /\n/, slurp($config) // fail('Error reading config file')) {
	if (/^\s*\[(\w+)\]/) {
		$section = $1;
	} elsif (/^\s*(\w+)\s*=\s*(\d+)\s*$/ && $section) {
		$setting{"$section.$1"} = $2;
	} elsif (!/^\s*([;#]|$)/) {
		print qq(error, no ":" or "=" exists\nERROR: Config file parser error\n);
		fail('Error reading config file');
	}
}
if ($setting{'QFFT.num_qgroups'}) {
	my $table = $option{-f} // './' . ($card eq 'VRB2' ? 'vrb2' : 'vrb1') . '/srs_fft_windows_coefficient.bin';
	my $coefficients = slurp($table) or fail("  Error reading from FFT LUT $table");
	tell_machine('table', $coefficients =~ s/\s+$//r);
}
note($log, "INFO:$card PF [$pci] configuration complete!");
exit 0 if !$token;

print "$card PF [$pci] configuration complete!\nLog file = $logs.log\n";
STDOUT->flush;
if (my $daemon = fork) {
	tell_machine('daemon', $daemon);
	exit 0;
}
close $_ for *STDIN, *STDOUT, *STDERR;
my $address = "pf_bb_config.$pci.sock";
unlink $address;
my $socket = IO::Socket::UNIX->new(Local => $address, Listen => 1) or exit 0;
my @vfs = 0 .. ($setting{'VFBUNDLES.num_vf_bundles'} // 1) - 1;
for (my $asked = 1; my $client = $socket->accept; $asked++) {
	sysread $client, my $request, 32;
	close $client;
	next if unpack('s', $request) != 9;
	truncate $answer, 0;
	# The real one aborts here if it is compiled with -O2 and _FORTIFY_SOURCE=3.
	exit 134 if slurp("$sysfs/called/lacking") =~ /\bcounters\b/;
	note($answer, "INFO:$_") for 'Device Status:: ' . @vfs . ' VFs', (map { "-  VF $_ RTE_BBDEV_DEV_CONFIGURED" } @vfs),
		'5GUL counters: Code Blocks', join(' ', map { 100 * $asked + $_ } @vfs),
		'5GUL counters: Data (Bytes)', join(' ', map { 4000 + $_ } @vfs), '-- End of Response --';
}
