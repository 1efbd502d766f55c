# Findings of English chest radiograph reports. docs/findings.md describes the format.
# Written by a language model from R2Gen's training split of IU X-Ray and from general usage.
# The group "core" is CheXpert's 13 observations, and "five" is its competition's.
# Patterns see lower-case text, with one space for any white space or hyphen.
version: 1
name: chest

terms:
  verb: '/is|are|was|were|has|have|remains?|appears?/'
  # What a statement usually ends with, which shows where a period was lost.
  finding_noun:
    - '/\w*thora(x|ces)|effusions?|consolidations?|o?edema|opacit(y|ies)|infiltrates?|pneumonia/'
    - '/atelectasis|nodules?|mass(es)?|fractures?|cardiomegaly|congestion|granulomas?|scarring/'
    - '/thickening|emphysema|scoliosis|hernia|deformit(y|ies)|calcifications?|spondylosis/'
  last_word:
    - '/{finding_noun}|disease|abnormalit(y|ies)|findings?|process|fluid|adenopathy/'
    - '/(?<!(previously|again) )(seen|identified|noted|demonstrated)|present|clear|normal|limits|unremarkable|intact/'
  # No denied list holds an item that opens like this...
  opener:
    - '/the|stable|unchanged|persistent|mild(ly)?|moderate(ly)?|small|minimal|trace|tiny|slight/'
    - '/probabl[ey]|possibl[ey]|low lung|degenerative|tortuous|scattered|old|healed|normal/'
  # ...and one that opens like this is denied only if an "or" closes the list.
  weak_opener:
    - '/large(?! (pleural )?(effusions?|pneumothora\w+)(?<=\b{finding_noun} large.{1,25}))|left|right|bilateral|bibasilar|new|severe|marked|extensive|multiple|calcified/'
    - '/increas(ed|ing)|worsening|patchy|streaky|chronic|subsegmental|basilar|endotracheal|hiatal/'
    - '/cardiomegaly|emphysema|scoliosis/'
  or_follows: '/[^;]{0,80}\b(or|nor)\b/'
  # An item in a list of what has gone: "removal of the tube and the left drain".
  gone:
    - '/(?<=\b(removal|resolution) of [^;]{1,80})(?= (the|left|right|bilateral|bibasilar|small)\b)(?![^;]{0,60}\b{verb}\b)/'
    - '/(?=[^;,]{1,60} (have|are|were) (\w+ ){0,2}(resolved|removed|cleared|no longer)\b)/'
  heart:
    - '/heart(?! (border|failure|valve))/'
    - '/cardiac( and \w+)? (silhouettes?|size|contours?|shadow)/'
  mediastinum:
    - '/(cardio ?)?mediastinum/'
    - '/(cardio ?)?mediastinal( and \w+)? (silhouettes?|contours?|width)/'
  large: '/enlarge(d|ment)|large|widen(ed|ing)|wide|prominen(t|ce)|increased?/'
  outline_filler: '/of|in|the|size|appearing|superior|upper|left|right/'
  other_subject: '/lungs?|aort\w+|hernia|arter(y|ies)|nodes?|effusions?|markings|interstiti\w+|spine/'
  bones:
    - '/(osseo?us|bony|skeletal|bone) (structures?|thorax|elements)|bones|skeleton|osseous and \w+/'
  vessels: '/vascula(tures?|rity)|vascular (markings|pattern|engorgement)|pulmonary (vessels|vascular)/'
  abnormal_word:
    - '/{verb}|{large}|not?|but|with|without|tortu\w+|low|mild\w*|borderline|calcifi\w+|otherwise/'
  # The rest of a list of subjects, and its verb: "... and mediastinum are grossly".
  is:
    - '/(,? (?!{abnormal_word}\b)\w+){0,9}?:?( {verb})?( (again|both|all|xxxx|\w+ly|stable and|of|within( the)?( limits of)?)){0,3} /'
  normal: '/normal|unremarkable|not remarkable/'
  # From "normal" to a later subject in its list: "normal heart size and mediastinum".
  normal_list: '/{normal}(,? (?!{abnormal_word}\b)\w+){0,7}?,? /'
  earlier: '/(the |a )?(most recent )?(prior|previous|last|earlier|comparison)( chest| ct)?( (stud(y|ies)|exam(ination)?s?|radiographs?|films?|imaging|images?|x rays?|ct|xxxx))?/'
  when: '/ (from|of|dated|on) (xxxx|\d[\d\/ ]*\d)/'
  same: '/((grossly|relatively|overall|essentially|largely) )?(stable|unchanged)( in (size|appearance|position))?/'
  than: '/ (from|since|to|(when |as )?compared (to|with)) ({earlier}{when}?|xxxx)/'
  end: '/(?= ?([.,;]|$))/'
  abnormality:
    - '/{finding_noun}|enlarge\w+|tortu\w+|degenerative|changes|elevat\w+|eventration|volumes/'
    - '/atelectatic|blunt\w+|calcifi\w+|hyper\w+|disease|promin\w+|clips|catheter|tube|picc|pacemaker|scars?/'
    - '/sternotomy|\w+scoliosis|densit(y|ies)|atheroscl\w+|emphysematous|fibrosis/'
  # Before and after a word of change: "is slightly larger", "improved since the prior study".
  has_been: '/(but )?({verb} )?((again|now|also|since|further|somewhat|overall|\w+ly|been) ){0,2}/'
  since: '/( in (size|extent|appearance|position|severity))?({than}| than (on {earlier}|before|previously)| in the interval)?/'
  predicate: '/(?<=(\b(is|are)|,) (\w+ )?|appears? )|(?=\w+ (than (on )?{earlier}|since|compared))/'
  grown: '/(has|have) (\w+ )?(increased|grown|enlarged(?= (since|from|in the interval)))|increased?(?= in size| (from|since|compared)\b)|(?<=interval )(increase|enlargement|growth)/'
  shrunk: '/(has|have) (\w+ )?(decreased|diminished)|decreased?(?= in size| (from|since|compared)\b)|(?<=interval )decrease/'
  not_a_subject: '/from|since|in|and|with|of|to|when|compared|appear\w*|position\w*|placement|exam\w*|chest|radiograph\w*/'

findings:
  - name: Enlarged Cardiomediastinum
    question: Is the mediastinum widened?
    groups: [core]
    synonyms: '/mediastinal (widening|enlargement|prominence)/'
    outline:
      subjects: '/{mediastinum}/'
      abnormal: '/{large}/'
      borderline: borderline
      normal: '/{normal}|non ?enlarged/'
      fillers: '/{outline_filler}/'
      other_subjects: '/{other_subject}/'
    attributes: [severity]
    phrase: '{severity} mediastinal widening'
    statement: There is {finding}.
  - name: Cardiomegaly
    question: Is the heart enlarged?
    groups: [core, five]
    synonyms: '/(cardiac|ventricular|atrial) enlargement/'
    outline:
      subjects: '/{heart}/'
      abnormal: '/{large}/'
      borderline: borderline
      normal: '/{normal}|non ?enlarged/'
      fillers: '/{outline_filler}/'
      other_subjects: '/{other_subject}/'
    attributes: [severity]
    phrase: '{severity} cardiomegaly'
    statement: There is {finding}.
    denial: The heart size is normal.
  - name: Lung Lesion
    question: Is there a lung nodule or mass?
    groups: [core]
    synonyms:
      - '/nodules?|mass(es)?|tumou?rs?|neoplasms?|carcinomas?|metastas[ei]s/'
      - '/nodular(?= (\w+ )?(opacit|densit)(y|ies)\b)/'
      - '/(cavitary|lung|pulmonary) lesions?/'
    lookalikes:
      - mass effect
      - '/(breast|thyroid|mediastinal|pericardial|renal|liver|brain) (mass(es)?|nodules?)/'
    attributes: [size, side]
    phrase: '{size} {side} lung nodule'
    plural: '{size} {side} lung nodules'
    statement: There is a {finding}.
    denial: No lung nodule or mass.
  - name: Lung Opacity
    question: Is there a lung opacity?
    groups: [core]
    synonyms:
      - '/opacit(y|ies)|opacifications?|infiltrat(es?|ions?)|ground glass/'
      - '/air ?space (disease|process)/'
    attributes: [severity, side]
    phrase: '{severity} {side} lung opacity'
    plural: '{severity} {side} lung opacities'
    statement: There is a {finding}.
    denial: No suspicious pulmonary opacity.
  - name: Edema
    question: Is there pulmonary edema?
    code: {system: SCT, value: '19242006', meaning: Pulmonary edema}
    groups: [core, five]
    synonyms:
      - '/o?edema|(heart|cardiac) failure|chf|congestion/'
      - '/(pulmonary|vascular|venous) engorgement|pulmonary venous hypertension/'
    lookalikes:
      - '/(soft tissue|subcutaneous|marrow|cerebral|vasogenic) o?edema/'
      - '/engorgement (\w+ ){1,4}normal/'
    attributes: [severity]
    phrase: '{severity} pulmonary edema'
    statement: There is {finding}.
  - name: Consolidation
    question: Is there consolidation?
    groups: [core, five]
    synonyms: '/consolidat(ions?|ed|ive)/'
    attributes: [size, side]
    phrase: '{size} focal {side} lung consolidation'
    plural: '{size} {side} lung consolidations'
    statement: There is a {finding}.
    denial: No focal consolidation.
  - name: Pneumonia
    question: Is there pneumonia?
    groups: [core]
    synonyms: '/(broncho)?pneumonias?|infection|infectious(?= (process|infiltrate)\b)/'
    lookalikes: granulomatous infection
    attributes: [side]
    phrase: '{side} pneumonia'
    statement: There is {finding}.
  - name: Atelectasis
    question: Is there atelectasis?
    groups: [core, five]
    synonyms:
      - '/atelecta(s[ei]s|tic)|(lobe|lobar|lung|[lr][uml]l) collapse/'
      - '/collapsed?(?= (of the )?(\w+ ){0,4}(lung|lobe)s?\b)/'
    attributes: [severity, side]
    phrase: '{severity} {side} atelectasis'
    statement: There is {finding}.
  - name: Pneumothorax
    question: Is there a pneumothorax?
    code: {system: SCT, value: '36118008', meaning: Pneumothorax}
    groups: [core]
    synonyms: '/(hydro|ha?emo)?pneumothora(x|ces|xes)|pleural air/'
    conflicts: '/lungs {verb} (\w+,? ){0,3}(well|normally|fully) (expanded|inflated|aerated)/'
    attributes: [size, side]
    phrase: '{size} {side} pneumothorax'
    plural: '{size} {side} pneumothoraces'
    statement: There is a {finding}.
  - name: Pleural Effusion
    question: Is there a pleural effusion?
    code: {system: SCT, value: '60046008', meaning: Pleural effusion}
    groups: [core, five]
    synonyms: '/(pleural )?effusions?|pleural fluid|(hydro|ha?emo)(pneumo)?thorax/'
    lookalikes: '/(pericardial|joint|knee|mastoid) effusions?/'
    attributes: [size, side]
    phrase: '{size} {side} pleural effusion'
    plural: '{size} {side} pleural effusions'
    statement: There is a {finding}.
  - name: Pleural Other
    question: Is there pleural thickening?
    groups: [core]
    synonyms:
      - '/(pleural( parenchymal)?|fissural) (thickening|scar(ring)?|plaques?|capping)/'
      - '/fibrothorax|(bi)?apical (capping|thickening)/'
      - '/thickening(?= (of|in|along) (\w+ ){0,3}(pleura|fissures?)\b)/'
    attributes: [severity, side]
    phrase: '{severity} {side} pleural thickening'
    statement: There is {finding}.
  - name: Fracture
    question: Is there a fracture?
    groups: [core]
    synonyms: '/fractur(es?|ed)/'
    attributes: [side]
    phrase: '{side} fracture'
    plural: '{side} fractures'
    statement: There is a {finding}.
  - name: Support Devices
    question: Is there a support device?
    groups: [core]
    synonyms:
      - '/catheters?|tubes?|picc|pacemakers?|pacer|defibrillator|a?icd|stents?|drains?/'
      - '/port( ?a ?cath)?|mediport|tracheostomy|(neuro)?stimulator|generator|devices?/'
      - '/(central|venous|jugular|subclavian|arterial|ij) lines?/'
      - '/(prosthetic|artificial) (\w+ )?valve|valve (prosthesis|replacement)/'
      - '/(monitor(ing)?|pacing|ekg|ecg) leads?/'
      - '/tip(?= (\w+ ){0,7}(svc|vena cava|cavoatrial junction|right atrium)\b)/'
    attributes: [side]
    phrase: '{side} support device'
    plural: '{side} support devices'
    statement: A {finding} is in place.
    resolution: The {finding} has been removed.

  - name: Granuloma
    question: Is there a granuloma or granulomatous disease?
    synonyms:
      - '/granulom(as?|ata|atous)|histoplasmo(sis|ma)/'
    attributes: [size, side]
    phrase: '{size} {side} calcified granuloma'
    plural: '{size} {side} calcified granulomas'
    statement: There is a {finding}.
  - name: Calcified Lymph Nodes
    question: Are there calcified lymph nodes?
    synonyms:
      - '/calcified(?<!non calcified)(?= ((and|\w+(al|ior|ary)|\w*hilar|left|right|xxxx) ){0,4}(lymph\w*|nodes?|adenopathy)\b)/'
      - '/calcified(?= ((left|right) )?(\w*hilar|mediastinal|\w+tracheal|subcarinal) xxxx)/'
      - '/(\w*hilar|mediastinal|nodal|node|paratracheal|subcarinal) calcifications?/'
    attributes: [side]
    phrase: '{side} calcified lymph nodes'
    statement: There are {finding}.
  - name: Low Lung Volumes
    question: Are the lung volumes low?
    synonyms:
      - '/(low|lower|decreased|diminished|reduced)( lung)? volumes?(?! loss)/'
      - '/(low|decreased|diminished|reduced)(?<=volumes? (\w+ ){0,5}\w+)(?! normal)/'
      - '/(hypo|under) ?(inflat|expan[ds]|aerat|ventilat)\w+/'
      - '/(poor|shallow|limited|suboptimal) inspirat\w+/'
    attributes: []
    phrase: low lung volumes
    statement: The lung volumes are low.
    denial: The lung volumes are normal.
  - name: Hyperinflation
    question: Are the lungs hyperinflated?
    synonyms:
      - '/(hyper|over) ?(inflat|expan[ds]|aerat)\w+|(increased|large|high) lung volumes/'
      - '/(increased|large|high)(?<=lung volumes (\w+ ){1,2}\w+)/'
    attributes: [severity]
    phrase: '{severity} hyperinflation of the lungs'
    statement: There is {finding}.
    denial: The lungs are not hyperinflated.
  - name: Emphysema
    question: Is there emphysema?
    synonyms: '/emphysematous|copd|obstructive (pulmonary|lung|airways?) disease|bull(ae?|ous)/'
    lookalikes: '/(subcutaneous|soft tissue|mediastinal|wall) emphysema/'
    attributes: [severity]
    phrase: '{severity} emphysema'
    statement: There is {finding}.
  - name: Scarring
    question: Is there lung scarring?
    synonyms: '/scar(s|ring|red)?|fibros[ie]s|fibrotic|cicatri\w+/'
    lookalikes: cystic fibrosis
    attributes: [severity, side]
    phrase: '{severity} {side} lung scarring'
    statement: There is {finding}.
  - name: Interstitial Markings
    question: Are the interstitial markings increased?
    synonyms:
      - '/interstitial(?= (\w+ )?(prominence|changes?|disease|pattern|thickening|abnormalit\w+)\b)/'
      - '/(interstitial|lung|reticular) markings|(prominent|coarse\w*) interstitium/'
      - '/prominence of the (\w+ )?interstitium/'
    lookalikes: '/normal (\w+ )?markings|markings (\w+ ){0,3}(normal|unremarkable)/'
    attributes: [severity]
    phrase: '{severity} prominence of the interstitial markings'
    statement: There is {finding}.
  - name: Bronchovascular Crowding
    question: Is there bronchovascular crowding?
    synonyms: '/crowd(ing|ed)/'
    attributes: [severity]
    phrase: '{severity} bronchovascular crowding'
    statement: There is {finding}.
  - name: Blunted Costophrenic Angle
    question: Is a costophrenic angle blunted?
    synonyms: '/blunt(ed|ing)/'
    attributes: [severity, side]
    phrase: '{severity} blunting of the {side} costophrenic angle'
    plural: '{severity} {side} blunting of the costophrenic angles'
    statement: There is {finding}.
    denial: No costophrenic angle blunting.
  - name: Elevated Hemidiaphragm
    question: Is a hemidiaphragm elevated?
    synonyms:
      - '/elevat(ed|ion)(?= (\w+ ){0,5}(hemi ?)?diaphragms?\b)|eventration/'
      - '/elevat(ed|ion)(?<=diaphragm(s|atic)? (\w+ ){0,3}\w+)/'
    attributes: [severity, side]
    phrase: '{severity} {side} hemidiaphragm elevation'
    statement: There is {finding}.
  - name: Tortuous Aorta
    question: Is the aorta tortuous?
    synonyms: '/tortu(ous|osity)|ecta(tic|sia)|unfold(ed|ing)|uncoil(ed|ing)/'
    attributes: [severity]
    phrase: '{severity} tortuosity of the thoracic aorta'
    statement: There is {finding}.
    denial: The aorta is not tortuous.
  - name: Aortic Calcification
    question: Is the aorta calcified?
    synonyms:
      - '/atheroscl\w+|atheromatous|(aortic|vascular|arch) calcifications?/'
      - '/calcifi(ed|cations?|c)(?=,? ((of|in|at|the|and|within|thoracic|tortuous|ectatic|descending|transverse|xxxx),? ){0,5}aort(a|ic)\b)/'
      - '/calcifi(ed|cations?)(?<=aort(a|ic) ((is|and|with|\w+ly|tortuous|ectatic|knob|xxxx),? ){0,5}\w+)/'
    attributes: [severity]
    phrase: '{severity} atherosclerotic calcification of the aorta'
    statement: There is {finding}.
    denial: No aortic calcification.
  - name: Hiatal Hernia
    question: Is there a hiatal hernia?
    synonyms: '/hiat(al|us) hernias?/'
    attributes: [size]
    phrase: '{size} hiatal hernia'
    statement: There is a {finding}.
  - name: Degenerative Changes
    question: Are there degenerative changes?
    synonyms:
      - '/degenerative|spondylo(sis|tic)|osteophyt\w+|(osteo)?arthriti[cs]|spurring|djd/'
    attributes: [severity]
    phrase: '{severity} degenerative changes of the spine'
    statement: There are {finding}.
    denial: No degenerative changes.
  - name: Scoliosis
    question: Is there scoliosis?
    synonyms:
      - '/(dextro|levo|kypho|roto)?scolio(sis|tic)|(dextro|levo) ?(curvature|convex\w*)/'
      - '/curvature(?= (of|in|to) (\w+ ){0,3}spine)|(spinal|spine|shaped|rightward|leftward) curvature/'
    attributes: [severity]
    phrase: '{severity} scoliosis'
    statement: There is {finding}.
  - name: Vertebral Wedging
    question: Is a vertebra wedged or compressed?
    synonyms:
      - '/wedg(ing|ed)|(wedge|compression)(?= (\w+ ){0,2}(deformit(y|ies)|fractures?)\b| xxxx)/'
      - '/vertebral( body)? (height loss|compression)|loss of (vertebral( body)? )?height/'
      - '/deformit(y|ies)(?<=(vertebral( body)?|[tl]\d\d?) (xxxx )?\w+)/'
      - '/deformit(y|ies)(?= (of|in|at) (\w+ ){0,4}(vertebra\w*|spine|[tl]\d\d?)\b)/'
    attributes: [severity]
    phrase: '{severity} vertebral wedge deformity'
    statement: There is a {finding}.
  - name: Postsurgical Changes
    question: Are there postsurgical changes?
    synonyms:
      - '/post ?(surgical|operative)|sternotomy|thoracotomy|cabg|clips?|sutures?|staples?/'
      - '/(lob|pneumon|mast|cholecyst)ectomy|bypass graft\w*|(spinal|spine|cervical) fusion/'
    attributes: []
    phrase: postsurgical changes
    statement: There are {finding}.

attributes:
  side:
    left: [left, '/l[ul]l|lingular?/']
    right: [right, '/r[uml]l/']
    bilateral: [bilateral, bilaterally, both, bibasilar, bibasal, biapical]
  size:
    small: [small, tiny, trace]
    moderate: [moderate, moderately sized]
    large: [large, massive]
  severity:
    mild: [mild, mildly, minimal, minimally, slight, slightly]
    moderate: [moderate, moderately]
    severe: [severe, severely, marked, markedly, extensive, advanced]
combinations:
  side: {bilateral: [left, right]}
separators:
  - '/and|or|with|without|no|versus|vs|may|could|likely|which|represent\w*|suggest\w*/'
locations:
  - '/(upper|middle|mid|lower) ?(lobes?|lungs?|zones?)|[lr][uml]l|lingular?/'
  - '/(bi)?(bas(es?|al|ilar)|apical)|apex|apices|retrocardiac|(peri|infra|supra)hilar/'
  - '/(hilar|hilum)(?! (and \w+ )?(contours?|silhouettes?|structures))|paratracheal|subcarinal/'
  - '/\d\d?(st|nd|rd|th)|(first|second|third|(four|fif|six|seven|eigh|nin|ten|eleven|twelf)th)/'
  - '/[ctl]\d\d?|(mid|upper|lower) ?thoracic|lumbar|thoracolumbar|cervical/'
  - '/clavic\w+|humer(us|al)|shoulders?|axilla\w*|breasts?|quadrant|neck/'
  - '/svc|vena cava|cavoatrial|right atrium|carina|jugular|subclavian|stomach/'
measurements:
  - '/(\d{0,3}\.)?\d{1,3}( ?(x|by|to| ) ?(\d{0,3}\.)?\d{1,3}){0,2} ?(mm|cm|(milli|centi)met(er|re)s?)/'

denials:
  before:
    - 'no'
    - '/not|without|nor|neither|absent|absence of|lack of|negative( for)?|(free|clear) of/'
    - '/(resolution|removal|clearing) of|resolved|rather than/'
  after:
    - '/(not|no longer) (\w+ ){0,2}(seen|identified|present|visuali[sz]ed|visible|evident|appreciated|demonstrated|detected|apparent)/'
    - '/resolved|removed|cleared|absent|ruled out|(is|are|was|were) excluded|removal(?! of)/'
    - '/[:?] ?(no|none|negative)(?= ?([.,;]|$|(\w+ ){0,2}\w+:))|: ?none/'
  # These look like denials, but what they speak of is still there.
  lookalikes:
    - '/(no|not|without) (\w+ ){0,2}(changed?|increased?|decreased?|worsening|progression)(?= (in|of|from|since)\b|\W*$)/'
    - '/(no|without) (significant |interval ){0,2}change/'
    - '/(partial(ly)?|near(ly)?|almost|incomplete(ly)?|not) (\w+ )?(resolution of|clearing of|resolved|cleared)/'
    - '/(not|cannot) (\w+ ){0,2}(excluded?|ruled? out)/'
    - '/not (\w+ ){1,2}(on|in) (the )?(prior|previous|lateral|frontal)/'
    - not only
  before_stops:
    - '/(?<!(consistent|compatible|associated) )with|despite|after|following|status post/'
    - '/(secondary|due|related|adjacent) to|(development|placement|insertion) of/'
  after_stops:
    - '/with|,(?![^;]{0,80}\b(or|and)\b)/'

hedges:
  before:
    - possible
    - '/may|might|could|possibly|probabl[ey]|likely|questionable|question( of)?|equivocal/'
    - '/suspect(ed)?|suspicious|suspicion|concern(ing)?|worrisome|suggest\w*|presum\w+|favor\w*/'
    - '/versus|vs|borderline|differential|exclude|rule out|r\/o|perhaps/'
  after:
    - '/(not|cannot) (\w+ ){0,2}(excluded|ruled out)|versus|vs/'
    - '/(is|are) (\w+ )?(possible|suspected|likely|questioned)|(may|might|could) be present/'

hypotheticals:
  - '/if|history of|(evaluat\w+|assess\w*|sensitivity) (for|of)|in the setting of/'

question_words:
  - '/is|are|there|an?|any|the|evidence|signs?|of|present|seen|visible|pleural|pulmonary|lung/'

# Commas alone end no clause, so that a denied list stays denied.
terminators:
  - '/but|however|although|though|except|whereas|while|aside from|apart from|other than/'
  - '/there {verb}|(the )?(heart( size)?|lungs|cardiac silhouette) {verb}(?<!\b(of|and) (the )?\w+( \w+)? \w+)/'
  - '/(,|and)(?= ({opener}|an?|with)\b)(?!{gone})(?!(?<=,) (small|mild|moderate) [\w ]{1,40}, or\b)/'
  - '/(,|and)(?= {weak_opener}\b(?!{or_follows}))(?!{gone})/'
  # Lost periods, headings and bullets.
  - '/({opener}|no)(?<=\b{last_word} \w+( lung)?)/'
  - '/{weak_opener}(?<=\b{last_word} (?=(\w+ ){0,4}({finding_noun}|tube|catheter|picc|line)\b)\w+)(?!{or_follows})/'
  - '/{finding_noun}(?<=\b{finding_noun} \w+)(?= (on|in|at) the (left|right)\b)(?!{or_follows})/'
  - '/(?<!\b(of|for|following))(?<=\w):(?! ?(no|none|negative|not|absent|resolved|removed)\b)(?<=\b(no|without) .{1,80})/'
  - '/(?<=: ?(none|negative|absent)|{finding_noun}: ?no) (?=(\w+ ){0,2}\w+:)/'
  - '/(?<= )[-*•](?= )/'

normal_statements:
  - phrases:
      - '/(?<!(left|right|upper|lower) )lungs?( fields| parenchyma)?{is}clear(?! of)/'
      - '/lungs {verb} ((?!not)\w+,? ){1,4}(and|but) (\w+ly )?clear(?! of)/'
      - '/clear (and \w+ (\w+ )?)?lung(s| fields| xxxx)|lungs{is}{normal}(?! in volume)/'
    rules_out: [Lung Opacity, Consolidation, Pneumonia, Atelectasis, Edema, Lung Lesion, Scarring, Interstitial Markings]
  - denied:
      - '/(focal|acute) (\w+ )?(air ?space|alveolar) (disease|opacit(y|ies)|process)/'
      - '/air ?space (disease|opacit(y|ies))|focal ((lung|pulmonary) )?opacit(y|ies)/'
    rules_out: [Lung Opacity, Consolidation, Pneumonia, Atelectasis]
  - denied: '/infiltrates?/'
    rules_out: [Consolidation, Pneumonia]
  - phrases:
      - '/(well|normally|adequately|fully) (expanded|inflated|aerated)|clear and expanded/'
      - '/lung volumes?{is}normal|{normal_list}(lung volumes?|inflation)/'
    rules_out: [Low Lung Volumes]
  - phrases: '/normally (expanded|inflated|aerated)|normal inflation/'
    rules_out: [Hyperinflation]
  - phrases:
      - '/{heart}{is}({normal}|(top|upper|at the upper)( limits?)?( of)? normal)/'
      - '/{normal_list}{heart}(?!( size)? {verb})/'
    rules_out: [Cardiomegaly]
  - phrases:
      - '/cardio ?mediastin\w+{is}{normal}|{normal_list}cardio ?mediastin\w+/'
    rules_out: [Cardiomegaly, Enlarged Cardiomediastinum, Tortuous Aorta]
  - phrases:
      - '/mediastin(um|al){is}{normal}|{normal_list}{mediastinum}(?! {verb})/'
    rules_out: [Enlarged Cardiomediastinum, Tortuous Aorta]
  - phrases: '/aort(a|ic){is}{normal}|normal (thoracic )?aorta/'
    rules_out: [Tortuous Aorta, Aortic Calcification]
  - phrases: '/{vessels}{is}{normal}|{normal_list}{vessels}(?! {verb})/'
    rules_out: [Edema]
  - phrases: '/pleural (spaces?|surfaces){is}(clear|{normal})/'
    denied: '/pleural (abnormalit(y|ies)|disease)/'
    rules_out: [Pleural Effusion, Pneumothorax, Pleural Other, Blunted Costophrenic Angle]
  - phrases: '/costophrenic (angles|sulci|recesses|xxxx){is}(sharp|clear)|sharp costophrenic/'
    rules_out: [Pleural Effusion, Blunted Costophrenic Angle]
  - phrases: '/(hemi)?diaphragms?{is}{normal}/'
    rules_out: [Elevated Hemidiaphragm]
  - phrases: '/({bones}|spine){is}({normal}|intact)|({normal}|intact) {bones}/'
    denied: '/(?<!acute )(bony|osseous|bone|skeletal)( or soft tissue)? abnormalit(y|ies)/'
    rules_out: [Fracture, Degenerative Changes, Scoliosis, Vertebral Wedging]
  - phrases:
      - '/ribs{is}({normal}|intact)/'
      - '/{bones}( \w+){0,6} (no|without)( evidence of)? acute/'
    denied: '/acute (bony|osseo?us|bone|skeletal)( or soft tissue)? (abnormalit(y|ies)|findings?|injury)/'
    rules_out: [Fracture]
  - denied:
      - '/(acute|active)(?<!(\b{bones}|spine)( \w+){1,8})( or \w+|\/\w+)?( (radiographic|visualized|cardio ?pulmonary|pulmonary|intrathoracic|cardiothoracic|thoracic|chest|lung|preoperative|cardiac,|or pleural|xxxx)){0,3} (abnormalit(y|ies)|disease|process(es)?|findings?|pathology)/'
    rules_out: [Lung Opacity, Consolidation, Pneumonia, Edema, Pleural Effusion, Pneumothorax]
  - phrases:
      - '/(normal|negative|unremarkable) (chest|study|exam(ination)?|radiographs?)(?! wall)/'
      - '/^(the )?(chest|study|exam(ination)?)( radiographs?| x ray)?( is|:)? {normal}/'
      - '/^(normal|negative)(?=\W*$)|^no (abnormalit(y|ies)|findings?)(?=( \w+){0,2}\W*$)/'
    rules_out: [Enlarged Cardiomediastinum, Cardiomegaly, Lung Lesion, Lung Opacity, Edema, Consolidation,
      Pneumonia, Atelectasis, Pneumothorax, Pleural Effusion, Pleural Other, Fracture, Granuloma,
      Calcified Lymph Nodes, Low Lung Volumes, Hyperinflation, Emphysema, Scarring, Interstitial Markings,
      Bronchovascular Crowding, Blunted Costophrenic Angle, Elevated Hemidiaphragm, Tortuous Aorta,
      Aortic Calcification, Hiatal Hernia, Degenerative Changes, Scoliosis, Vertebral Wedging]
normal_exceptions:
  - '/otherwise|other|remainder|remaining|rest of|elsewhere|except|(aside|apart) from|additional/'

comparisons:
  - '/unchanged|stable|stability|again|interval|previously|persist\w+|re ?demonstrat\w+|no longer/'
  - '/(the|from|to|on|since|with|than) (prior|previous)(?! (granulom|infect|surg|trauma|sternotomy|cabg)\w*)/'
  - '/(prior|previous|last|earlier|recent) (chest )?(stud|exam|radiograph|film|imag|x ray|ct)\w*/'
  - '/compared (to|with)|comparisons?|improv(ed|ing|ement)|worsen\w+|resol(ved|ving|ution of)/'
  - '/(no|without) (significant )?change|not (\w+ )?changed|remain(s|ed)?|new(ly)?|since|as before/'
  - '/similar (to|in appearance)|progress(ed|ion)|removed|removal|(in|de)creasing|continue[ds]/'
  - '/(has|have) (\w+ )?(in|de)creased|(in|de)creased? (in size|from)/'
changes:
  new:
    - '/{has_been}(?<!\bnot (\w+ )?)new(ly)?{since}|(?<=interval )(development|appearance|placement)|(has|have) developed(?= since| in the interval)/'
  worse:
    - '/{has_been}(worse(?! than (the |on the )?(left|right)| on the (left|right))|worsen(ed|ing)|increasing|enlarging|progress(ed|ion)|{grown}){since}/'
    - '/{has_been}{predicate}larger(?! on the| than (the |on the )?(left|right)){since}/'
  better:
    - '/{has_been}(improv(ed|ing|ement)|decreasing|resolving|{shrunk}){since}/'
    - '/{has_been}{predicate}smaller(?! on the| than (the |on the )?(left|right)){since}/'
    - '/{has_been}(partial(ly)?|near(ly)?|almost|incomplete(ly)?) (\w+ )?(resolution|clearing|resolved|cleared){since}/'
  unchanged:
    - '/{has_been}(stable|unchanged|similar(?= (to {earlier}|in appearance))){since}/'
    - '/{has_been}(no|not|without) (\w+ ){0,2}(changed?|wors(e|ened|ening)|improv(ed|ement)|progress(ed|ion)|{grown}|{shrunk}){since}/'
    - '/{has_been}(no|not) (any |\w+ly )?(larger|smaller|better(?! (seen|evaluated|visualized))|(improv|enlarg|increas|decreas|resolv)ing)(?! on the| than (the |on the )?(left|right)){since}/'
  resolved:
    - '/{has_been}(resolved|(?<!\b(ensure|assure|document|confirm|demonstrate|assess|for|to|until) (\w+ )?)resolution(?= of)|removed|removal|no longer( \w+)?){since}/'
# Applied in this order.
rewrites:
  - phrases:
      - '/(,|and|but)( which)?( {verb})? ({same}|similar|not (\w+ )?changed){than}?{end}/'
      - '/(when |as )?(compared|in comparison) (to|with) {earlier}{when}?,?(?<!(creased|er|worse|more|less) .{1,80})/'
      - '/(which {verb} )?({same}|similar)(?<!({verb}|\w+ly) \w+){than}{end}/'
  - phrases: '/{same}(?<=(?<!^there .*)\b{abnormality}( (?!{verb}|and)\w+){0,9} {verb} [\w ]{1,40}){than}?{end}/'
    to: present
  - phrases:
      - '/{same}(?<=\b{abnormality} (\w+ly )?\w+){end}/'
      - '/(stable|unchanged) and(?= normal)/'
      - '/^((stable|unchanged) (appearance of|position of|appearing)|no (\w+ )?change in( the (appearance|position|size) of)?)( the)?(?=( \w+){0,6} {abnormality}\b)/'
      - '/^(in the interval,? )?(there has been )?((interval|interim) (development|placement) of|(development|placement) of(?<=been \w+ of))( an?| some)?/'
      - '/^again (seen|noted|demonstrated) (is|are)|again|as before|^re ?demonstrated( (is|are))?/'
      - '/(^there is )?re ?demonstration of/'
      - '/(persistent|continued|{same})(?<!^(?!there)(\w+ )+{verb} [\w ]{1,30})(?!,? {not_a_subject}\b)(?=,?( \w+){0,5}[ \/]({abnormality}|normal)\b),?/'
      - '/(persistent|stable|unchanged)(?<=\bthere (is|are) (an? )?\w+)(?= (?!{not_a_subject}\b)\w)/'
  - {phrases: '/remains(?! (stable|unchanged))(?! ?[.,;]|$)/', to: is}
  - {phrases: '/remain(?! (stable|unchanged))(?! ?[.,;]|$)/', to: are}
  - {phrases: '/persists|remains(?={end})/', to: is present}
  - {phrases: '/persist|remain(?={end})/', to: are present}
  - {phrases: '/re ?demonstrated/', to: seen}
  - {phrases: '/a(?<=(^|is |with )a)(?= ([aeio]|un[^i]))/', to: an}
  - {phrases: '/an(?= [^aeiouhx\d]\w*[aeiou])/', to: a}

unsupported:
  - '/recommend\w*|advis(ed|able)|consider(ation)?|considered|please|follow ?up|correlat\w+/'
  - '/further (evaluat|characteri[sz]|assess|imag|work ?up)\w*|(helpful|of benefit|warranted|indicated)/'
  - '/discuss\w+|notif\w+|communicat\w+|telephone\w*|phone\w*|called|paged|acknowledg\w+|receipt/'
  - '/dr|dictat\w+|signed|critical results?|history|clinical(ly)?|symptom\w*|known|year old/'
  - '/ct|mri|(pa|ap|frontal) and lateral (\w+ ){1,5}obtained|(study|examination) consists of/'
placeholders:
  - '/x{3,}\w*|\w+xxxx\w*|_{2,}|\[\*\*[^\]]{0,80}\]|<unk>|\[unk\]|\[redacted\]/'

wording:
  statement: '{finding}.'
  hedged: Possible {finding}.
  denial: No {finding}.
  changes:
    new: new {finding}
    worse: '{finding}, worse than on the prior study'
    better: '{finding}, improved since the prior study'
    unchanged: '{finding}, unchanged from the prior study'
    resolved: interval resolution of the {finding}

fit:
  # English words that German, Dutch, French, Spanish, Italian and Portuguese reports lack.
  language:
    - '/the|and|with|without|there|within|left|right|lungs?|heart|chest|clear|small|large|mild/'
    - '/cardiomegaly|pleural effusions?|pulmonary|cardiopulmonary|no (pneumothorax|acute|focal)/'
  anatomy:
    - '/lungs?|pulmonary|cardio ?(pulmonary|mediastinal)|pleural?|pneumothora\w+|chest|mediastin\w+/'
    - '/cardiomegaly|heart|cardiac silhouette|consolidation|atelectasis|pneumonia|air ?space|ribs?/'
    - '/costophrenic|hemidiaphragm|no (acute|active) disease/'
  other_anatomy:
    - '/brain|cerebr\w+|intracranial|ventric\w+|sinus(es)?|orbits?|skull|thyroid|breasts?|fetal|fetus/'
    - '/liver|hepatic|spleen|pancrea\w+|kidneys?|renal|adrenals?|gallbladder|bowel|colon\w*|bladder/'
    - '/appendix|abdom\w+|pelvi[cs]|uter(us|ine)|ovar\w+|prostate|polyps?|mucosa\w*|ascites/'
    - '/knees?|hips?|ankles?|wrists?|elbows?|femur|femoral|tibia\w*|menisc\w+|ligaments?/'
    - '/ejection fraction|mitral|tricuspid|regurgitation|systolic|diastolic/'
