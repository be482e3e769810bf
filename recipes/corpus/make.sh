#!/usr/bin/env bash
# Remakes the synthetic corpus in this folder. Needs espeak-ng, sox and Kaldi's programs on PATH.
set -euo pipefail
export LC_ALL=C
out=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work"
RANDOM=1

cat > lexicon <<X
zero z iy r ow
one w ah n
two t uw
three th r iy
four f ao r
five f ay v
six s ih k s
seven s eh v ah n
eight ey t
nine n ay n
X
mapfile -t digits < <(cut -d' ' -f1 lexicon)

speak() {  # set, utterances per voice, voices...
  local set=$1 count=$2 voice number key words
  for voice in "${@:3}"; do
    for number in $(seq -w "$count"); do
      key=$set-$voice-$number words=
      for _ in $(seq $((3 + RANDOM % 4))); do words+=" ${digits[RANDOM % 10]}"; done
      espeak-ng -v "en-us+$voice" -s $((135 + RANDOM % 60)) -p $((30 + RANDOM % 40)) \
        -g $((RANDOM % 6)) -w clean.wav "$words"
      sox -R -V1 clean.wav -r 8000 padded.wav gain -6 pad 0.12 0
      sox -R -V1 padded.wav noise.wav synth pinknoise gain -$((28 + RANDOM % 12))
      sox -R -V1 -m padded.wav noise.wav "$key.wav"
      echo "$key $key.wav" >> wav.scp
      echo "$key$words" >> text
    done
  done
}
speak train 26 m1 m2 m3 m4 m5 m6 f1 f2 f3
speak cv 18 m7 f4
sort -o wav.scp wav.scp && sort -o text text

# A monophone GMM with three states for each phone makes the labels.
{ echo '<eps>'; echo sil; cut -d' ' -f2- lexicon | tr ' ' '\n' | sort -u; } | awk '{print $1, NR - 1}' > phones
{ echo '<eps>'; printf '%s\n' "${digits[@]}"; } | awk '{print $1, NR - 1}' > words
{
  echo "<Topology> <TopologyEntry> <ForPhones> $(tail -n +2 phones | cut -d' ' -f2 | xargs) </ForPhones>"
  for s in 0 1 2; do echo "<State> $s <PdfClass> $s <Transition> $s 0.75 <Transition> $((s + 1)) 0.25 </State>"; done
  echo "<State> 3 </State> </TopologyEntry> </Topology>"
} > topology
awk 'BEGIN { print 0, 1, "sil <eps>"; print 2, 1, "sil <eps>"; last = 2 }
     { from = 1
       for (i = 2; i < NF; i++) { print from, ++last, $i, (i == 2 ? $1 : "<eps>"); from = last }
       print from, 1, $NF, "<eps> 0.7"; print from, 2, $NF, "<eps> 0.7" }
     END { print 1 }' lexicon |
  fstcompile --isymbols=phones --osymbols=words | fstarcsort --sort_type=olabel > lexicon.fst
awk 'NR == FNR { id[$1] = $2; next } { for (i = 2; i <= NF; i++) $i = id[$i]; print }' words text > text.int

compute-mfcc-feats --sample-frequency=8000 --dither=0 scp:wav.scp ark:- |
  apply-cmvn-sliding --center=true ark:- ark:- | add-deltas ark:- ark:mfcc.ark
gmm-init-mono --train-feats=ark:mfcc.ark topology 39 gmm tree
compile-train-graphs tree gmm lexicon.fst ark:text.int ark:graphs.ark
align-equal-compiled ark:graphs.ark ark:mfcc.ark ark:ali.ark
for round in $(seq 25); do
  gmm-acc-stats-ali gmm ark:mfcc.ark ark:ali.ark stats
  gmm-est --mix-up=$((60 + 12 * round)) gmm stats gmm
  gmm-align-compiled --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=40 gmm ark:graphs.ark ark:mfcc.ark ark:ali.ark
done

for set in train cv; do
  compute-fbank-feats --sample-frequency=8000 --dither=0 --num-mel-bins=24 "scp:grep ^$set wav.scp |" ark:- |
    copy-feats --compress=true ark:- "ark:$out/$set.feats.ark"
  ali-to-pdf gmm ark:ali.ark ark,t:- | grep "^$set" | gzip -9n > "$out/$set.pdf.gz"
done
