<?xml version="1.0" encoding="UTF-8" standalone="yes"?>
<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:schemaLocation="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15 http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15/pagecontent.xsd">
	<Metadata>
		<Creator>Tesseract - 5.5.3</Creator>
		<Created>2027-01-09T21:40:57</Created>
		<LastChange>2027-01-09T21:40:57</LastChange>
	</Metadata>
	<Page imageFilename="page1.png" imageWidth="1700" imageHeight="480">
		<ReadingOrder>
			<OrderedGroup id="ro8046439433491867281" caption="Regions reading order">
				<RegionRefIndexed index="0" regionRef="r0"/>
				<RegionRefIndexed index="1" regionRef="r1"/>
				<RegionRefIndexed index="2" regionRef="r2"/>
				<RegionRefIndexed index="3" regionRef="r3"/>
			</OrderedGroup>
		</ReadingOrder>
		<TextRegion id="r0" custom="readingOrder {index:0;} orientation {0;}">
			<Coords points="58,65 718,65 718,253 58,253"/>
			<TextLine id="r0l0" custom="readingOrder {index:0;}">
				<Coords points="58,65 108,65 108,73 129,73 141,65 159,65 191,65 191,73 207,73 207,65 225,65 225,73 242,65 253,65 253,73 295,73 295,65 313,65 313,73 356,73 368,65 405,65 405,73 475,73 475,65 537,65 549,73 572,73 573,66 597,66 597,73 655,68 669,68 669,96 597,96 597,103 572,103 549,103 537,96 242,96 230,103 169,103 169,96 58,96"/>
				<Baseline points="58,96 669,96"/>
				<TextEquiv index="1" conf="0.9643">
					<Unicode>The ferry leaves the north pier at</Unicode>
				</TextEquiv>
			</TextLine>
			<TextLine id="r0l1" custom="readingOrder {index:1;}">
				<Coords points="61,123 165,123 166,139 175,139 188,123 233,123 233,115 309,115 309,123 325,123 338,115 381,115 381,123 398,123 398,115 416,115 416,123 447,118 473,118 492,123 504,115 526,115 526,123 549,123 550,115 573,115 610,116 611,123 683,123 683,131 691,131 691,138 683,138 683,146 550,146 549,153 516,153 504,153 492,146 426,146 426,153 398,153 398,146 381,146 381,153 359,153 359,146 175,150 166,150 101,146 82,150 61,150"/>
				<Baseline points="61,146 691,146"/>
				<TextEquiv index="1" conf="0.8269">
					<Unicode>seven, and the keeper&#39;s light is ex-</Unicode>
				</TextEquiv>
			</TextLine>
			<TextLine id="r0l2" custom="readingOrder {index:2;}">
				<Coords points="61,166 76,165 98,165 98,173 156,173 156,166 168,166 168,173 186,173 186,165 253,165 265,173 349,173 361,165 433,165 433,173 448,173 448,165 455,165 575,165 657,166 657,173 674,173 674,166 696,166 696,173 718,173 718,196 228,196 228,203 206,203 206,196 134,196 134,203 110,203 110,196 98,196 98,203 76,203 76,196 61,196"/>
				<Baseline points="61,196 718,196"/>
				<TextEquiv index="1" conf="0.947">
					<Unicode>tinguished soon after. Smith &amp; Sons</Unicode>
				</TextEquiv>
			</TextLine>
			<TextLine id="r0l3" custom="readingOrder {index:3;}">
				<Coords points="61,215 72,215 72,223 95,223 95,215 138,215 194,217 207,223 221,218 243,218 303,218 354,223 354,215 370,215 435,215 435,223 458,218 500,215 523,215 523,223 536,223 536,215 558,215 592,215 592,223 605,223 605,215 627,215 627,223 645,223 645,253 605,253 605,246 592,246 592,253 570,253 570,246 558,246 558,253 536,253 536,246 500,246 486,229 474,229 474,246 395,246 394,228 379,228 370,246 61,246"/>
				<Baseline points="61,246 645,246"/>
				<TextEquiv index="1" conf="0.8715">
					<Unicode>load 14 crates of &quot;best&quot; herring.
</Unicode>
				</TextEquiv>
			</TextLine>
			<TextEquiv index="1" conf="0.9019">
				<Unicode>The ferry leaves the north pier at
seven, and the keeper&#39;s light is ex-
tinguished soon after. Smith &amp; Sons
load 14 crates of &quot;best&quot; herring.
</Unicode>
			</TextEquiv>
		</TextRegion>
		<TextRegion id="r1" custom="readingOrder {index:1;} orientation {0;}">
			<Coords points="61,315 678,315 678,403 61,403"/>
			<TextLine id="r1l0" custom="readingOrder {index:0;}">
				<Coords points="62,317 92,317 92,323 107,323 107,315 183,315 183,323 258,323 270,315 313,315 313,323 468,323 468,315 494,315 494,323 533,323 533,315 597,315 597,323 678,323 678,346 440,346 428,353 407,353 407,346 390,346 390,353 339,353 329,346 214,346 202,353 175,353 150,353 150,346 133,346 133,353 107,353 107,346 62,346"/>
				<Baseline points="62,346 678,346"/>
				<TextEquiv index="1" conf="0.9676">
					<Unicode>Nobody on the quay remembers a</Unicode>
				</TextEquiv>
			</TextLine>
			<TextLine id="r1l1" custom="readingOrder {index:1;}">
				<Coords points="61,373 103,373 103,365 169,365 170,373 244,373 244,366 324,366 324,373 351,373 364,365 422,365 423,373 457,369 467,365 506,365 507,373 611,373 611,396 364,396 351,403 283,403 283,396 266,396 266,403 244,403 244,396 61,396"/>
				<Baseline points="61,396 611,396"/>
				<TextEquiv index="1" conf="0.964">
					<Unicode>calmer morning than this one.
</Unicode>
				</TextEquiv>
			</TextLine>
			<TextEquiv index="1" conf="0.966">
				<Unicode>Nobody on the quay remembers a
calmer morning than this one.
</Unicode>
			</TextEquiv>
		</TextRegion>
		<TextRegion id="r2" custom="readingOrder {index:2;} orientation {0;}">
			<Coords points="941,65 1551,65 1551,250 941,250"/>
			<TextLine id="r2l0" custom="readingOrder {index:0;}">
				<Coords points="941,66 971,66 972,73 993,73 1005,65 1043,65 1043,73 1063,73 1076,66 1088,66 1088,73 1101,73 1101,65 1138,65 1139,73 1161,73 1161,65 1234,65 1234,73 1255,73 1266,65 1288,65 1288,73 1305,73 1305,65 1328,65 1328,73 1372,73 1372,65 1382,65 1395,73 1535,68 1550,68 1550,96 1461,96 1460,103 1416,103 1416,96 941,96"/>
				<Baseline points="941,96 1550,96"/>
				<TextEquiv index="1" conf="0.9625">
					<Unicode>On the island the school opens at</Unicode>
				</TextEquiv>
			</TextLine>
			<TextLine id="r2l1" custom="readingOrder {index:1;}">
				<Coords points="942,123 964,123 964,116 976,116 976,123 991,123 991,116 1009,116 1009,123 1029,123 1044,116 1075,116 1125,115 1147,115 1148,118 1168,123 1168,115 1201,115 1201,123 1271,123 1271,115 1293,115 1343,115 1354,123 1382,123 1382,115 1496,115 1496,123 1551,123 1551,153 1530,153 1530,146 1496,146 1496,153 1474,153 1474,146 1343,146 1303,146 1303,153 1271,153 1271,146 1256,146 1256,153 1233,153 1221,146 942,146"/>
				<Baseline points="942,146 1551,146"/>
				<TextEquiv index="1" conf="0.9526">
					<Unicode>nine, Its twelve pupils walk along</Unicode>
				</TextEquiv>
			</TextLine>
			<TextLine id="r2l2" custom="readingOrder {index:2;}">
				<Coords points="941,165 978,165 979,173 1030,173 1030,165 1053,165 1053,173 1066,173 1066,165 1088,165 1088,173 1114,173 1114,189 1121,189 1136,173 1140,169 1159,169 1225,165 1262,165 1262,173 1313,173 1313,164 1335,164 1371,164 1383,173 1427,173 1427,165 1503,165 1503,173 1520,173 1520,196 1181,196 1180,203 1136,203 1088,199 1066,199 941,196"/>
				<Baseline points="941,196 1520,196"/>
				<TextEquiv index="1" conf="0.9626">
					<Unicode>the shore, past the café and the</Unicode>
				</TextEquiv>
			</TextLine>
			<TextLine id="r2l3" custom="readingOrder {index:3;}">
				<Coords points="941,223 963,223 963,215 1053,215 1054,223 1077,223 1077,239 1086,239 1099,215 1153,215 1153,223 1168,223 1168,215 1190,215 1225,215 1225,223 1271,223 1281,215 1323,215 1323,223 1356,223 1356,215 1378,215 1378,223 1425,218 1440,215 1472,215 1472,223 1505,223 1505,246 1086,250 1026,250 1009,250 941,246"/>
				<Baseline points="941,246 1505,246"/>
				<TextEquiv index="1" conf="0.9582">
					<Unicode>old kiln, whatever the weather,
</Unicode>
				</TextEquiv>
			</TextLine>
			<TextEquiv index="1" conf="0.9593">
				<Unicode>On the island the school opens at
nine, Its twelve pupils walk along
the shore, past the café and the
old kiln, whatever the weather,
</Unicode>
			</TextEquiv>
		</TextRegion>
		<TextRegion id="r3" custom="readingOrder {index:3;} orientation {0;}">
			<Coords points="938,315 1538,315 1538,396 938,396"/>
			<TextLine id="r3l0" custom="readingOrder {index:0;}">
				<Coords points="938,315 988,315 988,323 1009,323 1021,315 1053,315 1054,323 1072,319 1098,315 1164,315 1180,319 1192,318 1210,318 1281,318 1388,317 1430,317 1436,316 1454,316 1511,315 1538,315 1538,346 1497,350 1454,350 1436,350 1430,346 938,346"/>
				<Baseline points="938,346 1538,346"/>
				<TextEquiv index="1" conf="0.9621">
					<Unicode>The last boat returns at 18:45, if</Unicode>
				</TextEquiv>
			</TextLine>
			<TextLine id="r3l1" custom="readingOrder {index:1;}">
				<Coords points="941,365 979,365 979,373 1011,369 1026,366 1037,365 1060,365 1060,373 1109,373 1109,365 1137,365 1161,365 1161,373 1177,373 1177,365 1194,365 1194,373 1209,373 1220,366 1247,366 1305,365 1317,365 1317,373 1338,373 1338,365 1356,365 1384,365 1385,388 1392,388 1392,395 1384,396 941,396"/>
				<Baseline points="941,396 1392,396"/>
				<TextEquiv index="1" conf="0.9625">
					<Unicode>the tide allows it to land.</Unicode>
				</TextEquiv>
			</TextLine>
			<TextEquiv index="1" conf="0.9623">
				<Unicode>The last boat returns at 18:45, if
the tide allows it to land.</Unicode>
			</TextEquiv>
		</TextRegion>
	</Page>
</PcGts>
